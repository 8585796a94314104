"""Hugging Face's configs of Llama and of its relatives, Qwen2 and Qwen3, as ours, and back."""

from collections.abc import Mapping
from typing import Any

from ttml.models.llama import LlamaConfig
from ttml.models.qwen3 import Qwen3Config, create_qwen3_config_from_hf
from ttml.pretrained.files import require

_SHARED_KEYS = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "vocab_size"),
    *("max_position_embeddings", "rope_theta", "attention_bias", "rms_norm_eps", "attention_dropout"),
)
_QWEN_DEFAULTS = {"max_position_embeddings": 32768, "rope_theta": 10000.0, "num_key_value_heads": 32}  # Hugging Face's


def _with_whole_rope(hf: Mapping[str, Any]) -> Mapping[str, Any]:
    for settings in (hf, hf.get("rope_parameters") or {}, hf.get("rope_scaling") or {}):
        require(settings, partial_rotary_factor=[1])
    return hf


def llama_from(hf: Mapping[str, Any], **overrides: Any) -> LlamaConfig:
    context = hf.get("max_position_embeddings", 2048)
    return LlamaConfig.from_hf(_with_whole_rope(hf), context, tile_aligned=False, **overrides)


def qwen2_from(hf: Mapping[str, Any]) -> LlamaConfig:
    """Qwen2 is a Llama with biases on its queries, keys and values."""
    return llama_from({**_QWEN_DEFAULTS, **hf, "model_type": "llama"}, attention_bias=True, output_bias=False)


def qwen3_from(hf: Mapping[str, Any]) -> Qwen3Config:
    whole = {**_QWEN_DEFAULTS, "head_dim": 128, "attention_bias": False, **_with_whole_rope(hf)}
    return create_qwen3_config_from_hf(whole, whole["max_position_embeddings"])


def config_to(config: LlamaConfig | Qwen3Config) -> dict[str, Any]:
    if isinstance(config, Qwen3Config):
        name = "Qwen3"
    else:
        name = "Qwen2" if config.attention_bias and not config.output_bias else "Llama"
    hf = {key: getattr(config, key) for key in _SHARED_KEYS}
    hf |= {"model_type": name.lower(), "architectures": [f"{name}ForCausalLM"]}
    hf |= {"intermediate_size": config.mlp_width, "head_dim": config.head_size}
    scaling = config.rope_scaling
    if scaling.scaling_factor and scaling.original_context_length:
        hf["rope_scaling"] = {
            "rope_type": "llama3",
            "factor": scaling.scaling_factor,
            "high_freq_factor": scaling.high_freq_factor,
            "low_freq_factor": scaling.low_freq_factor,
            "original_max_position_embeddings": scaling.original_context_length,
        }
    return hf
