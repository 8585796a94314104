"""A small model and its training step, for tests of what a step costs."""

import numpy as np

import ttml
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig


def nanogpt(dropout=0.1):
    return NanoGPT(NanoGPTConfig(vocab_size=32, block_size=32, n_embd=64, n_layer=2, n_head=2, dropout=dropout))


def llama(**changes):
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 32}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 32}
    return Llama(LlamaConfig(**{**sizes, **heads, "tile_aligned": False, **changes}))


def adamw(model, **options):
    return ttml.optimizers.create_optimizer({"type": "AdamW", "lr": 3e-3, **options}, model.parameters())


def backward(model, seed=0, batch=8, context=32):
    """The loss of a seeded batch, which is split over the mesh if one is open, after a backward pass."""
    starts = np.random.default_rng(seed).integers(0, 32, (batch, 1))
    tokens = ((starts + np.arange(context + 1) * (starts % 3 + 1)) % 32).astype(np.uint32)
    mapper = ttml.maybe_mesh() and ttml.mesh().axis_mapper("dp", 0)
    ids, targets = (
        ttml.Tensor.from_numpy(part, ttml.device.Layout.ROW_MAJOR, mapper=mapper)
        for part in (tokens[:, None, None, :-1], tokens[:, 1:])
    )
    loss = ttml.ops.loss.cross_entropy_loss(model(ids), targets)
    loss.backward()
    ttml.sync_gradients(model.parameters())
    return loss


def step(model, optimizer, seed=0, **sizes):
    """The loss, and the gradients' norm before clipping."""
    optimizer.zero_grad()
    loss = backward(model, seed, **sizes)
    norm = ttml.core.clip_grad_norm(model.parameters(), 0.25)
    optimizer.step()
    return loss, norm
