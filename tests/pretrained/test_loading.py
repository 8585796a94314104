import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.models.small import qwen3
from tests.pretrained.tiny import (
    CONFIGS,
    CONTEXT,
    ids_tensor,
    logits_of,
    random_tensors,
    reference_logits,
    write_model,
    write_tokenizer,
)
from ttml import init
from ttml.autograd import Tensor
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.pretrained import load_model, load_tokenizer, save_pretrained

IDS = [7, 300, 0, 42, 42, 13, 299]
kinds = pytest.mark.parametrize("kind", CONFIGS)


def assert_computes(folder, kind, tensors):
    logits = logits_of(load_model(folder, FLOAT32), IDS)
    np.testing.assert_allclose(logits, reference_logits(kind, tensors, IDS), atol=2e-5, rtol=0)


@kinds
def test_logits_match_the_stored_model(tmp_path, engine, kind):
    assert_computes(write_model(tmp_path, kind), kind, random_tensors(kind))


@kinds
def test_the_default_is_bfloat16_in_eval_mode_and_trainable(tmp_path, kind):
    model = load_model(write_model(tmp_path, kind))
    assert all(each.dtype is BFLOAT16 and each.requires_grad for each in model.parameters().values())
    assert not model.training
    assert (model.fc.weight.tensor is model.tok_emb.weight.tensor) == (kind == "gpt2")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_shards_of_16_bit_floats(tmp_path, dtype):
    tensors = {name: value.astype(dtype) for name, value in random_tensors("llama").items()}
    shard_of = {name: f"model-0000{number % 3 + 1}-of-00003.safetensors" for number, name in enumerate(tensors)}
    (write_model(tmp_path, "llama") / "model.safetensors").unlink()
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_computes(tmp_path, "llama", tensors)

    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model-00002-of-00003"):
        load_model(tmp_path)


def test_an_older_gpt2_file_without_prefix_and_with_masks_and_a_second_table(tmp_path):
    tensors = {name.removeprefix("transformer."): value for name, value in random_tensors("gpt2").items()}
    extras = {"h.0.attn.bias": np.ones((1, 1, 4, 4), bool), "lm_head.weight": tensors["wte.weight"].copy()}
    assert_computes(write_model(tmp_path, "gpt2", tensors | extras), "gpt2", tensors)


def test_a_config_with_a_bom_and_crlf_in_a_folder_with_a_space(tmp_path):
    folder = write_model(tmp_path / "my model", "gpt2")
    (folder / "config.json").write_text(json.dumps(CONFIGS["gpt2"], indent=2), "utf-8-sig", newline="\r\n")
    assert_computes(str(folder), "gpt2", random_tensors("gpt2"))
    assert load_tokenizer(write_tokenizer(folder)).end_ids == [0]


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("gpt2", {"model_type": "bert"}, "model_type is 'bert'"),
        ("gpt2", {"model_type": None}, "model_type"),
        ("gpt2", {"activation_function": "relu"}, "activation_function is 'relu'"),
        ("gpt2", {"n_inner": 7}, "n_inner is 7"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_head": 5}, "n_head"),
        ("gpt2", {"n_layer": 3}, r"lack transformer\.h\.2\."),
        ("gpt2", {"n_layer": 1}, r"also hold transformer\.h\.1\."),
        ("gpt2", {"n_positions": 64}, r"wpe.weight is \(40, 24\), not \(64, 24\)"),
        ("llama", {"hidden_act": "gelu"}, "gelu"),
        ("llama", {"mlp_bias": True}, "mlp_bias"),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "yarn"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (
            "llama",
            {"rope_scaling": {"type": "dynamic", "factor": 4}, "rope_parameters": {"rope_type": "default"}},
            "dynamic",
        ),
        ("llama", {"sliding_window": 8}, "sliding_window is 8"),
        ("llama", {"model_type": "mistral", "max_position_embeddings": 5000}, "sliding_window is 4096"),
        ("llama", {"model_type": "mistral", "sliding_window": 8, "use_sliding_window": False}, "sliding_window is 8"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size is 8"),
        ("llama", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types is 'sliding_attention'"),
        ("llama", {"is_causal": False}, "is_causal is False"),
        ("gpt2", {"is_causal": False}, "is_causal is False"),
        ("gpt2", {"sliding_window": 8}, "sliding_window is 8"),
        ("llama", {"pad_token_id": 301}, "pad_token_id is 301"),
        ("llama", {"num_hidden_layers": "two"}, "transformers refuses.*num_hidden_layers"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"tie_word_embeddings": True}, "head differs"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tmp_path, kind, changes, message):
    with pytest.raises(ValueError, match=message):
        load_model(write_model(tmp_path, kind, **changes))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"hidden_act": "swish"}),
        ("llama", {"use_tp": True, "runner_type": "mine"}),
        ("llama", {"model_type": "mistral", "attention_bias": True}),
        ("llama", {"sliding_window": CONTEXT}),
        (
            "llama",
            {"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}, "rope_scaling": {"type": "default"}},
        ),
        ("llama", {"auto_map": {"AutoConfig": "absent.Config", "AutoModelForCausalLM": "absent.Model"}}),
        ("gpt2", {"activation_function": "gelu_python_tanh"}),
        ("gpt2", {"n_layer": 12, "num_hidden_layers": 2}),
    ],
)
def test_another_spelling_of_the_same_model(tmp_path, kind, changes):
    assert_computes(write_model(tmp_path, kind, **changes), kind, random_tensors(kind))


def test_linear_rope_scaling_divides_the_positions(tmp_path):
    rope = {"rope_scaling": {"type": "linear", "factor": 4}, "rope_parameters": {"rope_type": "default"}}
    model = load_model(write_model(tmp_path / "in", "llama", **rope), FLOAT32)
    save_pretrained(model, None, tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["rope_scaling"]["rope_type"] == "linear"
    expected = reference_logits("llama", random_tensors("llama"), IDS, position_step=0.25)
    for each in model, load_model(tmp_path / "out"):
        np.testing.assert_allclose(logits_of(each, IDS), expected, atol=2e-5)


def test_the_original_context_beside_ropes_settings_wins_over_theirs(tmp_path):
    rope = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    key = "original_max_position_embeddings"
    model = load_model(write_model(tmp_path, "llama", rope_scaling=rope | {key: 16}, **{key: 32}))
    assert model.config.rope_scaling.original_context_length == 32


def test_gelu_python_is_the_exact_gelu(tmp_path):
    exact, python, tanh = (
        logits_of(load_model(write_model(tmp_path, "gpt2", activation_function=name), FLOAT32), IDS)
        for name in ("gelu", "gelu_python", "gelu_new")
    )
    assert np.array_equal(python, exact) and not np.array_equal(python, tanh)


@pytest.mark.parametrize(
    ("kind", "key"), [("gpt2", "attn_pdrop"), ("gpt2", "embd_pdrop"), ("llama", "attention_dropout")]
)
def test_each_dropout_has_its_own_rate(tmp_path, kind, key):
    off = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    for rate in 0.0, 0.5:
        model = load_model(write_model(tmp_path, kind, **off | {key: rate}), FLOAT32)
        quiet = logits_of(model, IDS)
        model.train()
        assert np.array_equal(logits_of(model, IDS), quiet) == (rate == 0)


@pytest.mark.parametrize("padding", [42, -1])
def test_the_padding_row_gets_no_gradient(tmp_path, padding):
    model = load_model(write_model(tmp_path, "llama", pad_token_id=padding), FLOAT32)
    (model(ids_tensor([IDS])) ** 2).mean().backward()
    moved = np.flatnonzero(model.tok_emb.weight.tensor.grad.to_numpy()[0, 0].any(1))
    assert set(moved) == set(IDS) - {padding % 301}


@kinds
@pytest.mark.parametrize("sees_itself", [False, True])
def test_a_prompt_padded_on_the_left(tmp_path, kind, sees_itself):
    model, rows = load_model(write_model(tmp_path, kind), FLOAT32), [IDS, [9, 9, 9, *IDS[:4]]]
    mask = np.stack([np.tri(7) * (np.arange(7) >= padding) for padding in (0, 3)]) + sees_itself * np.eye(7)
    logits = model(ids_tensor(rows), Tensor.from_numpy((mask[:, None] > 0).astype(np.float32))).to_numpy()
    expected = reference_logits(kind, random_tensors(kind), IDS)
    np.testing.assert_allclose(logits[0, 0], expected, atol=5e-5, rtol=0)
    np.testing.assert_allclose(logits[1, 0, 3:], expected[:4], atol=5e-5, rtol=0)


def test_a_sliding_mask_is_not_taken_for_padding(tmp_path):
    model, window = load_model(write_model(tmp_path, "gpt2"), FLOAT32), np.tri(7) - np.tri(7, k=-4)
    logits = model(ids_tensor([IDS]), Tensor.from_numpy(window[None, None].astype(np.float32))).to_numpy()
    np.testing.assert_allclose(logits[0, 0, :4], reference_logits("gpt2", random_tensors("gpt2"), IDS[:4]), atol=5e-5)


def test_integer_weights_are_refused(tmp_path):
    tensors = {name: value.astype(np.int8) for name, value in random_tensors("gpt2").items()}
    with pytest.raises(ValueError, match="stored as I8"):
        load_model(write_model(tmp_path, "gpt2", tensors))


def test_damaged_and_missing_files_are_named(tmp_path):
    weights = write_model(tmp_path, "gpt2") / "model.safetensors"
    with pytest.raises(NotADirectoryError, match="is a file"):
        load_model(weights)
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"model\.safetensors is cut short"):
        load_model(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="Pickled weights"):
        load_model(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "elsewhere/b.safetensors"}}')
    with pytest.raises(ValueError, match="in its own folder"):
        load_model(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json is not valid JSON"):
        load_model(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        load_model(tmp_path)


def test_qwen2_is_a_llama_with_three_biases_and_is_exported_as_qwen2(tmp_path):
    sizes = {"q": 24, "k": 12, "v": 12}
    biases = {f"model.layers.{n}.self_attn.{x}_proj.bias": np.zeros(sizes[x], "f4") for n in (0, 1) for x in sizes}
    tensors = random_tensors("llama") | biases
    model = load_model(write_model(tmp_path / "in", "llama", tensors, model_type="qwen2"), FLOAT32)
    np.testing.assert_allclose(logits_of(model, [5, 6, 7]), reference_logits("llama", tensors, [5, 6, 7]), atol=1e-4)
    save_pretrained(model, None, tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "qwen2"
    with pytest.raises(ValueError, match="use_sliding_window"):
        load_model(write_model(tmp_path / "in", "llama", tensors, model_type="qwen2", use_sliding_window=True))


def test_a_qwen3_comes_back_from_its_export(tmp_path):
    model = qwen3(attention_bias=True)
    for tensor in model.parameters().values():
        init.normal_(tensor)
    save_pretrained(model, None, tmp_path)
    loaded, filled = load_model(tmp_path), qwen3(attention_bias=True)
    filled.load_from_safetensors(tmp_path)
    assert loaded.config == model.config
    for each in loaded, filled:
        np.testing.assert_equal(logits_of(each, [5, 6, 7]), logits_of(model, [5, 6, 7]))
