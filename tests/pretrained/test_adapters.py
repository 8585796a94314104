import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.pretrained.tiny import logits_of, random_tensors, reference_logits, write_model
from ttml import init
from ttml.device.numerics.dtypes import FLOAT32
from ttml.modules import LoraConfig, LoraModel
from ttml.pretrained import load_adapter, load_model, save_adapter

IDS = [3, 1, 4, 1, 5, 9, 2]


def adapted(folder, kind, targets, **options):
    model = LoraModel(load_model(write_model(folder, kind), FLOAT32), LoraConfig(2, 6, targets, **options))
    init.manual_seed(0)
    for adapter in (each for name, each in model.named_parameters() if "lora_B" in name):
        init.normal_(adapter, 0, 0.1)
    return model


@pytest.mark.parametrize(
    ("kind", "targets", "expected"),
    [
        ("llama", ["q_proj", "v_proj"], "q_proj v_proj"),
        ("llama", ["k_proj", "v_proj", "down_proj"], "down_proj k_proj v_proj"),
        ("llama", ["kv_linear", "v_proj"], "k_proj v_proj"),
        ("llama", ["all-linear"], "down_proj gate_proj k_proj o_proj q_proj up_proj v_proj"),
        ("llama", ["lm_head"], "lm_head"),
        ("gpt2", ["c_attn", "mlp.c_proj"], "c_attn c_proj"),
    ],
)
def test_an_adapter_is_the_change_to_hugging_faces_weights_and_loads_again(tmp_path, kind, targets, expected):
    model = adapted(tmp_path / "base", kind, targets)
    save_adapter(model, tmp_path / "adapter", tmp_path / "base")
    stored, tensors = load_file(tmp_path / "adapter/adapter_model.safetensors"), random_tensors(kind)
    modules = json.loads((tmp_path / "adapter/adapter_config.json").read_text())["target_modules"]
    assert sorted({name.rpartition(".")[2] for name in modules}) == expected.split()
    for name in modules:
        change = 3 * stored[f"base_model.model.{name}.lora_B.weight"] @ stored[f"base_model.model.{name}.lora_A.weight"]
        tensors[f"{name}.weight"] += change.T if kind == "gpt2" else change
    for each in model, load_model(tmp_path / "adapter", FLOAT32), load_model(tmp_path / "adapter", FLOAT32).merge():
        np.testing.assert_allclose(logits_of(each, IDS), reference_logits(kind, tensors, IDS), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, "use_dora is True"),
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"rank_pattern": {"q_proj": 4}}, "rank_pattern"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"alpha_pattern": {"q_proj": 4}}, "alpha_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights is 'pissa'"),
        ({"a_later_idea": 2}, "a_later_idea is 2"),
        ({"r": 3}, "does not fit.*q_proj.lora_A"),
        ({"base_model_name_or_path": None}, "names no base model"),
    ],
)
def test_an_adapter_that_would_be_computed_wrongly_is_refused(tmp_path, changes, message):
    save_adapter(adapted(tmp_path / "base", "llama", ["q_proj"]), tmp_path / "adapter", tmp_path / "base")
    path = tmp_path / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ValueError, match=message):
        load_model(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("beside", "named"), [(["config.json"], "base"), (["config.json", "model.safetensors"], "moved")]
)
def test_an_adapter_is_applied_whatever_lies_beside_it(tmp_path, beside, named):
    model = adapted(tmp_path / "base", "llama", ["v_proj"])
    save_adapter(model, tmp_path / "adapter", tmp_path / named)
    for name in beside:
        shutil.copy(tmp_path / "base" / name, tmp_path / "adapter")
    np.testing.assert_array_equal(logits_of(load_model(tmp_path / "adapter", FLOAT32), IDS), logits_of(model, IDS))


def test_nothing_is_lost_without_a_word(tmp_path):
    folder, model = tmp_path / "adapter", adapted(tmp_path / "base", "llama", ["q_proj"])
    save_adapter(model, folder, "someone/tiny"), save_adapter(model, folder, "someone/tiny")
    with pytest.raises(ValueError, match="does not fit"):
        load_adapter(load_model(write_model(tmp_path / "other", "gpt2")), folder)
    extra = {"base_model.model.model.embed_tokens.lora_embedding_A": np.zeros((2, 301), np.float32)}
    save_file(load_file(path := folder / "adapter_model.safetensors") | extra, path)
    with pytest.raises(ValueError, match="lora_embedding_A"):
        load_adapter(load_model(tmp_path / "base"), folder)
    with pytest.raises(FileExistsError, match="give a new folder"):
        save_adapter(model, folder, "someone/tiny")
    with pytest.raises(ValueError, match=r"also trains ln_fc\.gamma"):
        save_adapter(adapted(tmp_path / "base", "llama", ["q_proj"], trainable_modules=["ln_fc"]), tmp_path / "new", "")
