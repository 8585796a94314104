"""Hugging Face's GPT-2 config as a NanoGPT's, and back."""

from collections.abc import Mapping
from typing import Any

from ttml.device import GeluVariant
from ttml.models.nanogpt import NanoGPTConfig
from ttml.models.transformer import WeightTyingType, check_config
from ttml.pretrained.files import require

_TANH_FORMS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")
_FIELDS = {  # Hugging Face's key: our field, and its default there
    "vocab_size": ("vocab_size", 50257),
    "n_positions": ("block_size", 1024),
    "n_embd": ("n_embd", 768),
    "n_layer": ("n_layer", 12),
    "n_head": ("n_head", 12),
    "resid_pdrop": ("dropout", 0.1),
    "layer_norm_epsilon": ("layer_norm_eps", 1e-5),
}


def config_from(hf: Mapping[str, Any]) -> NanoGPTConfig:
    config = NanoGPTConfig(
        **{field: hf.get(key, default) for key, (field, default) in _FIELDS.items()},
        weight_tying=WeightTyingType(int(hf.get("tie_word_embeddings", True))),
        gelu_variant=GeluVariant.Accurate if hf.get("activation_function") == "gelu" else GeluVariant.Tanh,
        tile_aligned=False,
    )
    require(
        hf,
        activation_function=("gelu", *_TANH_FORMS),
        n_inner=[4 * config.n_embd],
        scale_attn_weights=[True],
        scale_attn_by_inverse_layer_idx=[False],
        add_cross_attention=[False],
        pruned_heads=[{}],
    )
    check_config(config, ("n_embd", "n_head"), ())
    if config.n_embd % config.n_head:
        raise ValueError(f"n_embd {config.n_embd} is no multiple of n_head {config.n_head}")
    return config


def config_to(config: NanoGPTConfig) -> dict[str, Any]:
    if config.positional_embedding_type != "trainable":
        raise ValueError("save_pretrained: GPT-2 has no fixed positions; only 'trainable' ones can be exported")
    return {key: getattr(config, field) for key, (field, _) in _FIELDS.items()} | {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "activation_function": "gelu" if config.gelu_variant is GeluVariant.Accurate else "gelu_new",
        "embd_pdrop": config.dropout,
        "attn_pdrop": 0.0,
    }
