"""Hugging Face's GPT-2 config as a NanoGPT's, and back."""

from collections.abc import Mapping
from typing import Any

from ttml.device import GeluVariant
from ttml.models.hf_config import require, require_causal_attention
from ttml.models.nanogpt import NanoGPTConfig
from ttml.models.transformer import WeightTyingType, check_config

_GELUS = {
    **dict.fromkeys(("gelu", "gelu_python"), GeluVariant.Accurate),
    **dict.fromkeys(
        ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"), GeluVariant.Tanh
    ),
}
_FIELDS = {  # by Hugging Face's key
    "vocab_size": "vocab_size",
    "n_positions": "block_size",
    "n_embd": "n_embd",
    "n_layer": "n_layer",
    "n_head": "n_head",
    "resid_pdrop": "dropout",
    "embd_pdrop": "embedding_dropout",
    "attn_pdrop": "attention_weight_dropout",
    "layer_norm_epsilon": "layer_norm_eps",
}


def config_from(hf: Mapping[str, Any]) -> NanoGPTConfig:
    require(hf, activation_function=list(_GELUS))
    require_causal_attention(hf, hf["n_positions"])
    config = NanoGPTConfig(
        **{field: hf[key] for key, field in _FIELDS.items()},
        weight_tying=WeightTyingType(int(hf["tie_word_embeddings"])),
        gelu_variant=_GELUS[hf["activation_function"]],
        tile_aligned=False,
    )
    require(
        hf,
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
    return {key: getattr(config, field) for key, field in _FIELDS.items()} | {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "activation_function": "gelu" if config.gelu_variant is GeluVariant.Accurate else "gelu_new",
        "embd_pdrop": config.dropout if config.embedding_dropout is None else config.embedding_dropout,
    }
