"""NanoGPT beside PyTorch and Llama beside Hugging Face's, from the same weights."""

import numpy as np
import pytest

import ttml
from tests.models.small import CONTEXT, VOCABULARY, gpt, gradients, ids, loss_of, tokens, train, values
from ttml.models import WeightTyingType
from ttml.models.llama import Llama, LlamaConfig
from ttml.optimizers import create_optimizer

torch = pytest.importorskip("torch")


def torch_loss(model, seed=0):
    batch = torch.tensor(tokens(seed, CONTEXT + 1).astype(np.int64))
    return torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def roughened(model):
    """In float32, with no gain at one and no bias at zero, and with attention that is far from uniform."""
    for name, tensor in model.to(ttml.float32).named_parameters():
        ttml.init.normal_(tensor, float(name.endswith("gamma")), 0.2)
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


def in_hugging_faces_layout(arrays, head_size):
    """Their RoPE pairs feature i with i + D/2, where ours pairs 2i with 2i + 1."""

    def halves(rows):
        return rows.reshape(-1, head_size // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)

    renamed = {"blocks": "model.layers", "tok_emb": "model.embed_tokens", "ln_fc": "model.norm", "fc": "lm_head"}
    renamed |= {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm", "gamma": "weight"}
    renamed |= {"attention": "self_attn", "q_linear": "q_proj", "out_linear": "o_proj"}
    renamed |= {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
    for name, array in arrays.items():
        name, array = ".".join(renamed.get(part, part) for part in name.split(".")), array.squeeze()
        if "kv_linear" in name:
            keys, vals = np.split(array, 2)
            yield name.replace("kv_linear", "k_proj"), halves(keys)
            yield name.replace("kv_linear", "v_proj"), vals
        else:
            yield name, halves(array) if "q_proj" in name else array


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
    twin, weights = transformers.LlamaForCausalLM(config), dict(in_hugging_faces_layout(values(model), config.head_dim))
    assert len(weights) == len(list(twin.parameters()))
    for name, array in weights.items():
        twin.get_parameter(name).data = torch.tensor(array)

    expected = twin(torch.tensor(tokens().astype(np.int64))).logits.detach().numpy()
    np.testing.assert_allclose(model(ids(tokens())).to_numpy()[:, 0], expected, atol=1e-4)
    loss_of(model).backward()
    torch_loss(lambda batch: twin(batch).logits).backward()
    for name, grad in in_hugging_faces_layout(gradients(model), config.head_dim):
        assert_close_by_norm(grad, twin.get_parameter(name).grad.numpy(), name)


def test_the_convergence_benchmark_trains_both_alike(capsys, tmp_path):
    from benchmarks import convergence

    (tmp_path / "text").write_text("to be, or not to be: that is the question. " * 40)
    convergence.main(["--steps", "5", "--data", str(tmp_path / "text")])
    printed = capsys.readouterr().out
    assert "MB at step 5" in printed and abs(float(printed.split()[-1])) < 0.03
