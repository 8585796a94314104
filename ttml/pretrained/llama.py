"""Hugging Face's configs of Llama and of its relatives, Mistral, Qwen2 and Qwen3, as ours, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ttml.models.llama import LlamaConfig
from ttml.models.qwen3 import Qwen3Config, create_qwen3_config_from_hf

_SHARED_KEYS = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "vocab_size"),
    *("max_position_embeddings", "rope_theta", "attention_bias", "rms_norm_eps"),
)


def _training_fields(hf: Mapping[str, Any]) -> dict[str, Any]:
    """What `transformers` does in training, and tt-train does not."""
    padding = hf.get("pad_token_id")
    if padding is not None and not -hf["vocab_size"] <= padding < hf["vocab_size"]:
        raise ValueError(f"pad_token_id is {padding}, outside the vocabulary of {hf['vocab_size']}")
    return {
        "attention_dropout": 0.0,
        "attention_weight_dropout": hf["attention_dropout"] or 0.0,
        "padding_idx": padding and padding % hf["vocab_size"],
    }


def llama_from(hf: Mapping[str, Any], **overrides: Any) -> LlamaConfig:
    context = hf["max_position_embeddings"]
    return LlamaConfig.from_hf(hf, context, tile_aligned=False, **_training_fields(hf), **overrides)


def mistral_from(hf: Mapping[str, Any]) -> LlamaConfig:
    """Without its sliding window, Mistral is a Llama that never has biases."""
    return llama_from({**hf, "model_type": "llama"}, attention_bias=False)


def qwen2_from(hf: Mapping[str, Any]) -> LlamaConfig:
    """Qwen2 is a Llama with biases on its queries, keys and values."""
    return llama_from({**hf, "model_type": "llama"}, attention_bias=True, output_bias=False)


def qwen3_from(hf: Mapping[str, Any]) -> Qwen3Config:
    return dataclasses.replace(create_qwen3_config_from_hf(hf, hf["max_position_embeddings"]), **_training_fields(hf))


def _family(config: LlamaConfig | Qwen3Config) -> str:
    """`transformers` refuses a Llama whose width is no multiple of its heads, but takes the same model as a Mistral."""
    if isinstance(config, Qwen3Config):
        return "Qwen3"
    if config.attention_bias:
        return "Llama" if config.output_bias else "Qwen2"
    return "Mistral" if config.hidden_size % config.num_attention_heads else "Llama"


def config_to(config: LlamaConfig | Qwen3Config) -> dict[str, Any]:
    name = _family(config)
    hf = {key: getattr(config, key) for key in _SHARED_KEYS}
    hf |= {"model_type": name.lower(), "architectures": [f"{name}ForCausalLM"]}
    hf |= {"intermediate_size": config.mlp_width, "head_dim": config.head_size}
    hf |= {"attention_dropout": config.attention_weight_dropout, "pad_token_id": config.padding_idx}
    if name == "Mistral":
        hf["sliding_window"] = None
    scaling = config.rope_scaling
    if scaling.scaling_factor and scaling == scaling.linear(scaling.scaling_factor):
        hf["rope_scaling"] = {"rope_type": "linear", "factor": scaling.scaling_factor}
    elif scaling.scaling_factor and scaling.original_context_length:
        hf["rope_scaling"] = {
            "rope_type": "llama3",
            "factor": scaling.scaling_factor,
            "high_freq_factor": scaling.high_freq_factor,
            "low_freq_factor": scaling.low_freq_factor,
            "original_max_position_embeddings": scaling.original_context_length,
        }
    return hf
