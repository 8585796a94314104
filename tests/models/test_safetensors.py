import numpy as np
import pytest

import ttml
from tests.models.small import gpt, llama, values
from tests.pretrained.tiny import logits_of, random_tensors, reference_logits, write_model
from ttml.models import WeightTyingType
from ttml.models.llama import CppLlama
from ttml.models.llama.safetensors_loader import load_from_safetensors

IDS = [5, 6, 20, 1]


def fitting_llama(**changes):
    return llama(intermediate_size=50, rms_norm_eps=1e-2, rope_theta=100.0, **changes).to(ttml.float32)


@pytest.mark.parametrize("vocabulary", [21, 301, 320])
def test_a_llama_is_filled_with_its_vocabulary_cropped_or_padded(tmp_path, capsys, vocabulary):
    tensors = random_tensors("llama")
    stored = {name.removeprefix("model."): each for name, each in tensors.items()}
    stored["layers.0.self_attn.k_proj.weight"] = stored["layers.0.self_attn.k_proj.weight"].T.copy()
    model = fitting_llama(vocab_size=vocabulary)
    load_from_safetensors(model, write_model(tmp_path, "llama", stored), model.config)
    expected = reference_logits("llama", tensors, IDS)[:, :vocabulary]
    np.testing.assert_allclose(logits_of(model, IDS)[:, :301], expected, atol=1e-4)
    assert values(model)["fc.weight"].all() and not capsys.readouterr().out


def test_a_gpt_with_a_shorter_context_takes_the_table_for_its_head(tmp_path):
    model = gpt(n_head=4, layer_norm_eps=1e-2, gelu_variant=ttml.device.GeluVariant.Tanh).to(ttml.float32)
    model.load_from_safetensors(write_model(tmp_path, "gpt2"))
    expected = reference_logits("gpt2", random_tensors("gpt2"), IDS)[:, :21]
    np.testing.assert_allclose(logits_of(model, IDS), expected, atol=1e-4)


def test_split_layers_and_cpp_names_are_filled_too(tmp_path):
    ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "tp")))
    try:
        model = CppLlama(fitting_llama(vocab_size=22, use_tp=True).config).to(ttml.float32)
        model.load_from_safetensors(write_model(tmp_path, "llama"))
        logits = ttml.generation.decoder.Decoder(model, IDS).logits.to_numpy().ravel()
    finally:
        ttml.close_device_mesh()
    np.testing.assert_allclose(logits, reference_logits("llama", random_tensors("llama"), IDS)[-1, :22], atol=1e-4)


def test_what_is_left_over_is_printed(tmp_path, capsys):
    tensors = random_tensors("llama")
    del tensors["model.norm.weight"]
    fitting_llama(weight_tying=WeightTyingType.Enabled).load_from_safetensors(write_model(tmp_path, "llama", tensors))
    unfilled, unused = capsys.readouterr().out.splitlines()
    assert unfilled.endswith("nothing for ln_fc.gamma") and unused.endswith("no place for lm_head.weight")


def test_a_misfit_or_an_empty_folder_changes_nothing(tmp_path):
    model = llama()
    before = values(model)
    with pytest.raises(FileNotFoundError, match=r"no \*.safetensors"):
        model.load_from_safetensors(tmp_path)
    with pytest.raises(RuntimeError, match=r"gate_proj.weight is \(50, 24\), but .* \(40, 24\)"):
        model.load_from_safetensors(write_model(tmp_path, "llama"))
    np.testing.assert_equal(values(model), before)
