"""Models small enough to run in milliseconds, and batches for them."""

import numpy as np

import ttml
from ttml.models import DeepSeek, DeepSeekConfig, Llama, LlamaConfig, NanoGPT, NanoGPTConfig, Qwen3, Qwen3Config

VOCABULARY, CONTEXT = 21, 12


def gpt(dropout=0.0, **changes):
    ttml.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "block_size": CONTEXT, "n_embd": 24, "n_layer": 2, "n_head": 3}
    return NanoGPT(NanoGPTConfig(dropout=dropout, **sizes | changes))


def llama(dropout=0.0, **changes):
    ttml.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "hidden_size": 24, "intermediate_size": 40}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "tile_aligned": False}
    return Llama(LlamaConfig(attention_dropout=dropout, mlp_dropout=dropout, **sizes | changes))


def qwen3(**changes):
    ttml.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "hidden_size": 24, "intermediate_size": 40}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10}
    return Qwen3(Qwen3Config(**sizes | changes))


def deepseek(**changes):
    ttml.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "max_seq_len": CONTEXT, "dim": 24, "inter_dim": 40, "moe_inter_dim": 12}
    sizes |= {"n_layers": 2, "n_dense_layers": 1, "n_heads": 3, "n_routed_experts": 6, "q_lora_rank": 14}
    sizes |= {"kv_lora_rank": 10, "qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 8}
    return DeepSeek(DeepSeekConfig(**sizes | changes))


def tokens(seed=0, length=CONTEXT):
    return np.random.default_rng(seed).integers(VOCABULARY, size=(2, length), dtype=np.uint32)


def ids(array):
    return ttml.Tensor.from_numpy(array[:, None, None], ttml.device.Layout.ROW_MAJOR)


def loss_of(model, seed=0):
    batch = tokens(seed, CONTEXT + 1)
    logits, targets = model(ids(batch[:, :-1])), ttml.Tensor.from_numpy(batch[:, 1:])
    return ttml.ops.loss.cross_entropy_loss(logits, targets)


def train(model, optimizer, steps):
    losses = []
    for step in steps:
        optimizer.zero_grad()
        loss = loss_of(model, step)
        loss.backward()
        optimizer.clip_and_step(1.0)
        losses.append(loss.item())
    return losses


def values(model):
    return {name: tensor.to_numpy() for name, tensor in model.named_parameters()}


def gradients(model):
    return {name: tensor.grad.to_numpy() for name, tensor in model.named_parameters() if tensor.grad is not None}
