"""Loading, generation and export against transformers: tiny models of many configs, and two real ones."""

import numpy as np
import pytest
import torch
import transformers

from tests.pretrained.tiny import logits_of
from ttml import init
from ttml.device.numerics.dtypes import FLOAT32
from ttml.generation import generate, generate_ids
from ttml.modules import LoraConfig, LoraModel
from ttml.pretrained import load_model, load_pretrained, save_pretrained

PROMPT = "Once upon a time, in a small café by the sea, there lived"
GPT2 = {
    "vocab_size": 77,
    "n_positions": 50,
    "n_embd": 24,
    "n_head": 3,
    "n_layer": 2,
    "eos_token_id": 0,
    "bos_token_id": 0,
}
LLAMA = {"vocab_size": 77, "hidden_size": 24, "intermediate_size": 50, "num_attention_heads": 4, "num_hidden_layers": 2}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
CONFIGS = {
    "gpt2": transformers.GPT2Config(**GPT2),
    "gpt2, exact gelu, untied": transformers.GPT2Config(**GPT2, activation_function="gelu", tie_word_embeddings=False),
    "gpt2, gelu_fast": transformers.GPT2Config(**GPT2, activation_function="gelu_fast", layer_norm_epsilon=0.1),
    "llama": transformers.LlamaConfig(**LLAMA),
    "llama, grouped, biased": transformers.LlamaConfig(
        **LLAMA, num_key_value_heads=2, attention_bias=True, head_dim=10
    ),
    "llama 3, tied": transformers.LlamaConfig(**LLAMA, rope_parameters=LLAMA3_ROPE, tie_word_embeddings=True),
    "llama, linear rope": transformers.LlamaConfig(**LLAMA, rope_scaling={"type": "linear", "factor": 4.0}),
    "mistral": transformers.MistralConfig(
        **LLAMA | {"hidden_size": 32, "num_attention_heads": 3}, num_key_value_heads=1, head_dim=8, sliding_window=None
    ),
    "qwen2": transformers.Qwen2Config(**LLAMA, num_key_value_heads=2, sliding_window=8, tie_word_embeddings=True),
    "qwen3": transformers.Qwen3Config(**LLAMA, num_key_value_heads=2, head_dim=10, max_position_embeddings=50),
    "qwen3, tied, biased": transformers.Qwen3Config(
        **LLAMA, num_key_value_heads=1, head_dim=4, attention_bias=True, tie_word_embeddings=True
    ),
}


def theirs_from(source):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model


def their_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_sharded_model_loads_and_its_lora_export_loads_there(tmp_path, rng, name):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    theirs.save_pretrained(tmp_path / "in", max_shard_size="20KB")
    assert (tmp_path / "in/model.safetensors.index.json").is_file()
    ids = rng.integers(77, size=45).tolist()
    ours = load_model(tmp_path / "in", FLOAT32)
    np.testing.assert_allclose(logits_of(ours, ids), their_logits(theirs, ids), atol=1e-4, rtol=0)

    adapted = LoraModel(ours, LoraConfig(2, target_modules=["att", "^fc$"]))
    init.manual_seed(0)
    for adapter in (each for name, each in adapted.named_parameters() if "lora" in name):
        init.normal_(adapter, 0, 0.1)
    save_pretrained(adapted, None, tmp_path / "out")
    exported = theirs_from(tmp_path / "out")
    assert type(exported) is type(theirs)
    np.testing.assert_allclose(logits_of(adapted, ids), their_logits(exported, ids), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_gives_the_same_logits_and_greedy_text(tmp_path, name):
    ours, tokenizer = load_pretrained(name, FLOAT32)
    theirs, their_tokenizer = theirs_from(name), transformers.AutoTokenizer.from_pretrained(name)
    ids = their_tokenizer.encode(PROMPT)
    assert tokenizer.encode(PROMPT) == ids
    np.testing.assert_allclose(logits_of(ours, ids), their_logits(theirs, ids), atol=1e-3, rtol=0)

    expected = theirs.generate(torch.tensor([ids]), max_new_tokens=32, do_sample=False)[0, len(ids) :].tolist()
    assert list(generate_ids(ours, ids, 32, temperature=0)) == expected
    assert "".join(generate(ours, tokenizer, PROMPT, 8, temperature=0)) == their_tokenizer.decode(expected[:8])

    save_pretrained(ours, tokenizer, tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).encode(PROMPT) == ids
    np.testing.assert_allclose(their_logits(theirs_from(tmp_path), ids), their_logits(theirs, ids), atol=1e-5, rtol=0)
