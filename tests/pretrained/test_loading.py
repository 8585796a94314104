import json
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.models.small import qwen3
from tests.pretrained.tiny import CONFIGS, logits_of, random_tensors, reference_logits, write_model
from ttml import init
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.pretrained import load_model, save_pretrained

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
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"tie_word_embeddings": True}, "head differs"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tmp_path, kind, changes, message):
    with pytest.raises(ValueError, match=message):
        load_model(write_model(tmp_path, kind, **changes))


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


def test_a_slow_download_draws_no_bar_in_a_log(tmp_path, monkeypatch, capsys):
    def snapshot_download(name, tqdm_class, **options):
        bar = tqdm_class(total=2)
        bar.start_t = bar.last_print_t = 1.0
        bar.update()
        return str(tmp_path)

    write_model(tmp_path, "gpt2")
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=snapshot_download))
    load_model("someone/tiny")
    assert not capsys.readouterr().err


def test_a_name_goes_to_the_hub_and_a_path_does_not(tmp_path, monkeypatch):
    asked = []

    def snapshot_download(name, **options):
        asked.append(name)
        if name != "someone/tiny":
            raise OSError("404: not found\nand more")
        return str(tmp_path)

    write_model(tmp_path, "gpt2")
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=snapshot_download))
    assert_computes("someone/tiny", "gpt2", random_tensors("gpt2"))
    with pytest.raises(FileNotFoundError, match=r"no folder someone/else.*404: not found$"):
        load_model("someone/else")
    with pytest.raises(FileNotFoundError, match=r"no folder \./absent"):
        load_model("./absent")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(FileNotFoundError, match="no folder runs/typo, though runs/ exists"):
        load_model("runs/typo")
    assert set(asked) == {"someone/tiny", "someone/else"}

    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"\[hub\]"):
        load_model("someone/tiny")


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
