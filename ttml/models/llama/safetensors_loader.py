"""Where a Llama's parameters are in Hugging Face's files."""

from pathlib import Path
from typing import Any

from ttml.models.hf_weights import HEAD, TABLE, Layout, Part, fill_from_folder
from ttml.models.llama.config import LlamaConfig

PREFIX = "model."

_BLOCK = {  # what each of a block's modules is made of
    "attention.q_linear": ["self_attn.q_proj"],
    "attention.kv_linear": ["self_attn.k_proj", "self_attn.v_proj"],
    "attention.out_linear": ["self_attn.o_proj"],
    "attention_norm": ["input_layernorm"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp.w1": ["mlp.gate_proj"],
    "mlp.w3": ["mlp.up_proj"],
    "mlp.w2": ["mlp.down_proj"],
}


def outer_parts(config: Any, final_norm: str) -> Layout:
    """The table, the head and the last norm of a model with Llama's fields."""
    table = config.vocab_size, config.hidden_size
    return {
        TABLE: [Part(f"{PREFIX}embed_tokens.weight", table)],
        HEAD: [Part("lm_head.weight", table)],
        final_norm: [Part(f"{PREFIX}norm.weight", table[1:])],
    }


def block_parts(config: Any, number: int, output_bias: bool = True) -> dict[str, Part]:
    """The tensors of one block of such a model, by their names within it."""
    width, heads, groups = config.hidden_size, config.num_attention_heads, config.num_key_value_heads
    queries, keys, bias = heads * config.head_size, groups * config.head_size, config.attention_bias
    parts = {}
    for module, shape, rotated_heads, has_bias in (
        ("self_attn.q_proj", (queries, width), heads, bias),
        ("self_attn.k_proj", (keys, width), groups, bias),
        ("self_attn.v_proj", (keys, width), 0, bias),
        ("self_attn.o_proj", (width, queries), 0, bias and output_bias),
        ("input_layernorm", (width,), 0, False),
        ("post_attention_layernorm", (width,), 0, False),
        ("mlp.gate_proj", (config.mlp_width, width), 0, False),
        ("mlp.up_proj", (config.mlp_width, width), 0, False),
        ("mlp.down_proj", (width, config.mlp_width), 0, False),
    ):
        for name, sizes in [(f"{module}.weight", shape), (f"{module}.bias", shape[:1])][: 1 + has_bias]:
            parts[name] = Part(f"{PREFIX}layers.{number}.{name}", sizes, rotated_heads=rotated_heads)
    return parts


def layout(config: LlamaConfig) -> Layout:
    parts = outer_parts(config, "ln_fc.gamma")
    for number in range(config.num_hidden_layers):
        theirs = block_parts(config, number, config.output_bias)
        for module, sources in _BLOCK.items():
            for here, there in ("gamma" if module.endswith("norm") else "weight", "weight"), ("bias", "bias"):
                if f"{sources[0]}.{there}" in theirs:
                    parts[f"blocks.{number}.{module}.{here}"] = [theirs[f"{each}.{there}"] for each in sources]
    return parts


def load_from_safetensors(model: Any, safetensors_path: str | Path, config: LlamaConfig) -> None:
    """Fill a Llama from every `*.safetensors` in a folder. Its table and head are cropped or padded to fit."""
    fill_from_folder(model, safetensors_path, layout(config), PREFIX)
