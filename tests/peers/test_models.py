"""NanoGPT beside PyTorch and the other transformers beside Hugging Face's, from the same weights."""

import re

import numpy as np
import pytest

import ttml
from tests.models.small import CONTEXT, VOCABULARY, deepseek, gpt, gradients, ids, loss_of, tokens, train, values
from ttml.models import WeightTyingType
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.qwen3 import Qwen3, create_qwen3_config_from_hf
from ttml.optimizers import create_optimizer

torch = pytest.importorskip("torch")


def torch_loss(model, seed=0):
    batch = torch.tensor(tokens(seed, CONTEXT + 1).astype(np.int64))
    return torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def roughened(model):
    """In float32, with no gain at one and no bias at zero, and with attention that is far from uniform."""
    for name, tensor in model.to(ttml.float32).named_parameters():
        ttml.init.normal_(tensor, float(name.endswith(("gamma", "norm.weight", "ln_fc.weight"))), 0.2)
    return model


def assert_close_by_norm(ours, theirs, name):
    assert np.linalg.norm(ours.ravel() - theirs.ravel()) <= 1e-4 * np.linalg.norm(theirs), name


def test_nanogpt_matches_pytorch(engine):
    from benchmarks.models.in_torch import GPT
    from benchmarks.workloads import Transformer

    model, twin = (
        roughened(gpt(weight_tying=WeightTyingType.Enabled)),
        GPT(Transformer(2, 3, 24, CONTEXT, VOCABULARY, norm_shifts=True)),
    )
    twin.load_state_dict(
        {key: torch.tensor(value).view_as(twin.state_dict()[key]) for key, value in values(model).items()}
    )
    loss, expected = loss_of(model), torch_loss(twin)
    loss.backward()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    for name, parameter in twin.named_parameters():
        assert_close_by_norm(gradients(model)[name], parameter.grad.numpy(), name)

    optimizer, losses = torch.optim.AdamW(twin.parameters(), 3e-3), []
    for step in range(20):
        optimizer.zero_grad()
        expected = torch_loss(twin, step)
        expected.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimizer.step()
        losses.append(expected.item())
    assert train(model, create_optimizer({"lr": 3e-3}, model.parameters()), range(20)) == pytest.approx(
        losses, abs=1e-3
    )


LLAMA_NAMES = {"blocks": "model.layers", "tok_emb": "model.embed_tokens", "ln_fc": "model.norm", "fc": "lm_head"}
LLAMA_NAMES |= {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm", "gamma": "weight"}
LLAMA_NAMES |= {"attention": "self_attn", "q_linear": "q_proj", "out_linear": "o_proj"}
LLAMA_NAMES |= {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
DEEPSEEK_NAMES = LLAMA_NAMES | {"norm": "model.norm", "head": "lm_head", "attn": "self_attn", "ffn": "mlp"}
DEEPSEEK_NAMES |= {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "wo": "o_proj"}
DEEPSEEK_NAMES |= {"wq": "q_proj", "wq_a": "q_a_proj", "q_norm": "q_a_layernorm", "wq_b": "q_b_proj"}
DEEPSEEK_NAMES |= {"wkv_a": "kv_a_proj_with_mqa", "kv_norm": "kv_a_layernorm", "wkv_b": "kv_b_proj"}


def renamed(arrays, names):
    for name, array in arrays.items():
        yield ".".join(names.get(part, part) for part in name.split(".")), array.squeeze()


def in_hugging_faces_layout(arrays, head_size):
    """Their RoPE pairs feature i with i + D/2, where ours pairs 2i with 2i + 1."""

    def halves(rows):
        return rows.reshape(-1, head_size // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)

    for name, array in renamed(arrays, LLAMA_NAMES):
        if "kv_linear" in name:
            keys, vals = np.split(array, 2)
            yield name.replace("kv_linear", "k_proj"), halves(keys)
            yield name.replace("kv_linear", "v_proj"), vals
        else:
            yield name, halves(array) if re.search(r"\.[qk]_(proj|norm)", name) else array


def assert_same_logits_and_gradients(model, twin, translated):
    weights = dict(translated(values(model)))
    assert len(weights) == len(list(twin.parameters()))
    for name, array in weights.items():
        assert twin.get_parameter(name).shape == array.shape, name
        twin.get_parameter(name).data = torch.tensor(array)

    expected = twin(torch.tensor(tokens().astype(np.int64))).logits.detach().numpy()
    np.testing.assert_allclose(model(ids(tokens())).to_numpy()[:, 0], expected, atol=1e-4)
    loss_of(model).backward()
    torch_loss(lambda batch: twin(batch).logits).backward()
    for name, grad in translated(gradients(model)):
        assert_close_by_norm(grad, twin.get_parameter(name).grad.numpy(), name)


LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "high_freq_factor": 4.0, "low_freq_factor": 1.0, "rope_theta": 100.0}
LLAMA_3 |= {"original_max_position_embeddings": 32}


@pytest.mark.parametrize(
    "options",
    [{}, {"rope_parameters": LLAMA_3, "tie_word_embeddings": True, "head_dim": 16}, {"attention_bias": True}],
    ids=["plain", "scaled and tied", "biased"],
)
def test_llama_matches_hugging_face(engine, options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes, **options)
    ttml.manual_seed(0)
    model = roughened(Llama(LlamaConfig.from_hf(config, CONTEXT, tile_aligned=False)))
    twin = transformers.LlamaForCausalLM(config)
    assert_same_logits_and_gradients(model, twin, lambda arrays: in_hugging_faces_layout(arrays, config.head_dim))


@pytest.mark.parametrize("options", [{}, {"attention_bias": True, "tie_word_embeddings": True}])
def test_qwen3_matches_hugging_face(engine, options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 24, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(vocab_size=32, num_hidden_layers=2, head_dim=16, **sizes, **options)
    ttml.manual_seed(0)
    model, twin = roughened(Qwen3(create_qwen3_config_from_hf(config, CONTEXT))), transformers.Qwen3ForCausalLM(config)

    def translated(arrays):
        tied = {"tok_emb.weight": arrays.pop("fc.weight")} if config.tie_word_embeddings else {}
        return in_hugging_faces_layout(arrays | tied, config.head_dim)

    assert_same_logits_and_gradients(model, twin, translated)


def in_deepseek_v3s_layout(arrays):
    """They stack a layer's experts, each with its gate above its up projection."""
    found = dict(renamed(arrays, DEEPSEEK_NAMES))
    home = "model.layers.1.mlp.experts"
    gate, up, down = ([found.pop(f"{home}.{n}.{w}_proj.weight") for n in range(6)] for w in ("gate", "up", "down"))
    return (
        found | {f"{home}.gate_up_proj": np.concatenate([gate, up], 1), f"{home}.down_proj": np.stack(down)}
    ).items()


@pytest.mark.parametrize("options", [{}, {"q_lora_rank": 0, "n_shared_experts": 2, "n_expert_groups": 1}])
def test_deepseek_matches_hugging_faces_deepseek_v3(engine, rng, options):
    transformers = pytest.importorskip("transformers")
    model = roughened(deepseek(**options))
    ours = model.config
    same = (
        "n_routed_experts",
        "n_shared_experts",
        "kv_lora_rank",
        "qk_nope_head_dim",
        "qk_rope_head_dim",
        "v_head_dim",
    )
    config = transformers.DeepseekV3Config(
        **{name: getattr(ours, name) for name in same},
        vocab_size=model.padded_vocab_size,
        hidden_size=ours.dim,
        intermediate_size=ours.inter_dim,
        moe_intermediate_size=ours.moe_inter_dim,
        num_hidden_layers=ours.n_layers,
        first_k_dense_replace=ours.n_dense_layers,
        num_attention_heads=ours.n_heads,
        num_key_value_heads=ours.n_heads,
        q_lora_rank=ours.q_lora_rank or None,
        n_group=ours.n_expert_groups,
        topk_group=ours.n_limited_groups,
        num_experts_per_tok=ours.n_activated_experts,
        experts_implementation="eager",
    )
    twin, bias = transformers.DeepseekV3ForCausalLM(config), rng.uniform(0, 0.2, 6).astype(np.float32)
    twin.model.layers[1].mlp.gate.e_score_correction_bias.data = torch.tensor(bias)
    model.blocks[1].ffn.expert_bias.assign(ttml.tensor(bias[None, None, None]))
    for norm in twin.modules():
        norm.variance_epsilon = 1e-5
    assert_same_logits_and_gradients(model, twin, in_deepseek_v3s_layout)


def test_the_convergence_benchmark_trains_both_alike(capsys, tmp_path):
    from benchmarks import convergence

    (tmp_path / "text").write_text("to be, or not to be: that is the question. " * 40)
    convergence.main(["--steps", "5", "--data", str(tmp_path / "text")])
    printed = capsys.readouterr().out
    assert "MB at step 5" in printed and abs(float(printed.split()[-1])) < 0.03
