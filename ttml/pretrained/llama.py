"""Hugging Face's Llama as ours."""

import re
from collections.abc import Mapping
from typing import Any

from ttml.models.llama import Llama, LlamaConfig
from ttml.models.llama.transformer import compute_swiglu_intermediate_size
from ttml.pretrained.parts import Layout, Part, require

MODEL = Llama
PREFIX = "model."
DERIVED = re.compile(r"\.rotary_emb\.inv_freq$")  # RoPE's frequencies, which older files store

_SHARED_KEYS = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "vocab_size"),
    *("max_position_embeddings", "rope_theta", "attention_bias", "rms_norm_eps", "attention_dropout"),
)


def _mlp_width(config: LlamaConfig) -> int:
    return config.intermediate_size or compute_swiglu_intermediate_size(config.hidden_size)


def config_from(hf: Mapping[str, Any]) -> LlamaConfig:
    for settings in (hf, hf.get("rope_parameters") or {}, hf.get("rope_scaling") or {}):
        require(settings, partial_rotary_factor=[1])
    return LlamaConfig.from_hf(hf, hf.get("max_position_embeddings", 2048), tile_aligned=False)


def config_to(config: LlamaConfig) -> dict[str, Any]:
    hf = {key: getattr(config, key) for key in _SHARED_KEYS}
    hf |= {"architectures": ["LlamaForCausalLM"], "intermediate_size": _mlp_width(config), "head_dim": config.head_size}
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


def _attention(config: LlamaConfig, ours: str, theirs: str, kind: str) -> Layout:
    """The weights or the biases of a block's attention."""

    def part(letter: str, outputs: int, inputs: int, rotated_heads: int = 0) -> Part:
        shape = (outputs, inputs) if kind == "weight" else (outputs,)
        return Part(f"{theirs}.self_attn.{letter}_proj.{kind}", shape, rotated_heads=rotated_heads)

    width, heads, groups = config.hidden_size, config.num_attention_heads, config.num_key_value_heads
    queries, keys = heads * config.head_size, groups * config.head_size
    return {
        f"{ours}.attention.q_linear.{kind}": [part("q", queries, width, heads)],
        f"{ours}.attention.kv_linear.{kind}": [part("k", keys, width, groups), part("v", keys, width)],
        f"{ours}.attention.out_linear.{kind}": [part("o", width, queries)],
    }


def layout(config: LlamaConfig) -> Layout:
    width, wide = config.hidden_size, _mlp_width(config)
    parts = {
        "tok_emb.weight": [Part(f"{PREFIX}embed_tokens.weight", (config.vocab_size, width))],
        "fc.weight": [Part("lm_head.weight", (config.vocab_size, width))],
        "ln_fc.gamma": [Part(f"{PREFIX}norm.weight", (width,))],
    }
    for number in range(config.num_hidden_layers):
        ours, theirs = f"blocks.{number}", f"{PREFIX}layers.{number}"
        for kind in ("weight", "bias") if config.attention_bias else ("weight",):
            parts |= _attention(config, ours, theirs, kind)
        for here, there, shape in (
            ("attention_norm.gamma", "input_layernorm", (width,)),
            ("mlp_norm.gamma", "post_attention_layernorm", (width,)),
            ("mlp.w1.weight", "mlp.gate_proj", (wide, width)),
            ("mlp.w3.weight", "mlp.up_proj", (wide, width)),
            ("mlp.w2.weight", "mlp.down_proj", (width, wide)),
        ):
            parts[f"{ours}.{here}"] = [Part(f"{theirs}.{there}.weight", shape)]
    return parts
