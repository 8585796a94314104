import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.pretrained.tiny import (
    CONFIGS,
    chat,
    logits_of,
    random_tensors,
    reference_logits,
    write_chat_model,
    write_model,
    write_tokenizer,
)
from ttml import init
from ttml.common.data import CharTokenizer
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, NUMPY_BFLOAT16
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.modules import LoraConfig, LoraModel
from ttml.pretrained import load_model, load_pretrained, load_tokenizer, save_pretrained

IDS = [3, 1, 4, 1, 5, 9, 2]
SMALL_GPT = {"vocab_size": 10, "block_size": 8, "n_embd": 8, "n_layer": 1, "n_head": 2, "dropout": 0.0}


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize(("dtype", "stored"), [(FLOAT32, np.float32), (BFLOAT16, NUMPY_BFLOAT16)])
def test_an_export_holds_the_tensors_that_were_loaded(tmp_path, kind, dtype, stored):
    model = load_model(write_model(tmp_path / "in", kind), dtype)
    save_pretrained(model, None, tmp_path / "out")
    written, original = load_file(tmp_path / "out/model.safetensors"), random_tensors(kind)
    assert written.keys() == original.keys()
    assert all(written[name].tobytes() == original[name].astype(stored).tobytes() for name in original)
    assert np.array_equal(logits_of(load_model(tmp_path / "out", dtype), IDS), logits_of(model, IDS))


@pytest.mark.parametrize("kind", CONFIGS)
def test_lora_is_merged_and_the_model_is_left_alone(tmp_path, kind):
    model = LoraModel(load_model(write_model(tmp_path / "in", kind), FLOAT32), LoraConfig(2, target_modules=["blocks"]))
    before = logits_of(model, IDS)
    init.manual_seed(0)
    adapters = [each for name, each in model.named_parameters() if "lora_B" in name]
    for adapter in adapters:
        init.normal_(adapter, 0, 0.05)
    save_pretrained(model, None, tmp_path / "out")
    exported = reference_logits(kind, load_file(tmp_path / "out/model.safetensors"), IDS)
    np.testing.assert_allclose(exported, logits_of(model, IDS), atol=1e-4, rtol=0)
    assert np.abs(exported - before).max() > 0.1
    assert len(adapters) == sum("lora_B" in name for name in model.parameters())
    with pytest.raises(ValueError, match="give the LoraModel"):
        save_pretrained(model.model, None, tmp_path / "inner")


@pytest.mark.parametrize(
    "build",
    [
        lambda: NanoGPT(NanoGPTConfig(**SMALL_GPT, bias=False, linear_bias=False)),
        lambda: Llama(LlamaConfig(32, 16, 1, 2, 1, vocab_size=10, max_position_embeddings=32, attention_bias=True)),
        lambda: Llama(LlamaConfig(32, 16, 1, 3, 1, vocab_size=10, max_position_embeddings=8192, head_dim=8)),
    ],
)
def test_a_model_made_here_loses_its_padding_and_gains_zero_biases(tmp_path, build):
    model = build().to(FLOAT32)
    save_pretrained(model, None, tmp_path)
    np.testing.assert_allclose(logits_of(load_model(tmp_path, FLOAT32), IDS), logits_of(model, IDS)[:, :10], atol=1e-6)


def test_the_tokenizer_and_its_end_tokens_come_along(tmp_path):
    model, tokenizer = load_pretrained(write_tokenizer(write_model(tmp_path / "in", "llama")))
    save_pretrained(model, tokenizer, tmp_path / "out")
    _, again = load_pretrained(tmp_path / "out")
    assert again.encode("the lazy fox") == tokenizer.encode("the lazy fox")
    assert again.end_ids == [0, 5]


def test_only_an_earlier_export_is_overwritten(tmp_path):
    source = write_model(tmp_path / "in", "gpt2")
    model = load_model(source)
    with pytest.raises(FileExistsError, match="give a new folder"):
        save_pretrained(model, None, source)
    save_pretrained(NanoGPT(NanoGPTConfig(**SMALL_GPT)), None, tmp_path / "out")
    save_pretrained(model, None, tmp_path / "out")
    assert load_model(tmp_path / "out").config.n_embd == 24


def test_an_export_keeps_nothing_of_an_earlier_tokenizer(tmp_path):
    model, with_template = load_pretrained(write_chat_model(tmp_path / "chat"))
    save_pretrained(model, with_template, out := tmp_path / "out")
    (out / "README.md").write_text("mine")
    save_pretrained(model, load_tokenizer(write_tokenizer(tmp_path / "chat")), out)
    with pytest.raises(ValueError, match="no chat template"):
        load_tokenizer(out).apply_chat_template(chat("hello"), True)
    save_pretrained(model, None, out)
    assert sorted(each.name for each in out.iterdir()) == ["README.md", "config.json", "model.safetensors"]


def test_an_export_writes_only_inside_its_folder(tmp_path):
    """The folder may be a mount point, or its parent read-only. Permissions would not stop a test that runs as root."""
    (tmp_path / "out").mkdir()
    os.utime(tmp_path, (0, 0))
    save_pretrained(NanoGPT(NanoGPTConfig(**SMALL_GPT)), None, tmp_path / "out")
    assert tmp_path.stat().st_mtime == 0


def test_a_failed_write_leaves_the_earlier_export_whole(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    save_pretrained(NanoGPT(NanoGPTConfig(**SMALL_GPT)), None, tmp_path / "out")
    monkeypatch.setattr("ttml.core.tensor_files.save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_pretrained(NanoGPT(NanoGPTConfig(**SMALL_GPT | {"n_embd": 16})), None, tmp_path / "out")
    assert load_model(tmp_path / "out").config.n_embd == 8
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


def test_what_transformers_cannot_hold_is_refused(tmp_path):
    model = NanoGPT(NanoGPTConfig(**SMALL_GPT, positional_embedding_type="fixed"))
    with pytest.raises(ValueError, match="fixed positions"):
        save_pretrained(model, None, tmp_path)
    with pytest.raises(ValueError, match=r"transformers refuses.*hidden size \(32\)"):
        save_pretrained(Llama(LlamaConfig(32, 16, 1, 3, 1, attention_bias=True, head_dim=8)), None, tmp_path)
    with pytest.raises(TypeError, match="CharTokenizer"):
        save_pretrained(model, CharTokenizer("ab"), tmp_path)
    with pytest.raises(TypeError, match="LinearLayer cannot be exported"):
        save_pretrained(model.fc, None, tmp_path)


def test_a_folder_that_only_a_file_browser_has_touched_is_empty(tmp_path):
    (tmp_path / ".DS_Store").touch()
    save_pretrained(NanoGPT(NanoGPTConfig(8, 8, 8, 1, 1)), None, tmp_path)
    assert load_model(tmp_path).config.n_embd == 8
