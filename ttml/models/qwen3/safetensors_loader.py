"""Where a Qwen3's parameters are in Hugging Face's files."""

from pathlib import Path
from typing import Any

from ttml.models.hf_weights import Layout, Part, fill_from_folder
from ttml.models.llama.safetensors_loader import PREFIX, block_parts, outer_parts
from ttml.models.qwen3.config import Qwen3Config

__all__ = ["PREFIX", "layout", "load_from_safetensors"]


def layout(config: Qwen3Config) -> Layout:
    parts = outer_parts(config, "ln_fc.weight")
    for number in range(config.num_hidden_layers):
        block = block_parts(config, number)
        for name in "self_attn.q_norm.weight", "self_attn.k_norm.weight":
            block[name] = Part(f"{PREFIX}layers.{number}.{name}", (config.head_dim,), rotated_heads=1)
        parts |= {f"blocks.{number}.{name}": [part] for name, part in block.items()}
    return parts


def load_from_safetensors(model: Any, safetensors_path: str | Path, config: Qwen3Config) -> None:
    """Fill a Qwen3 from every `*.safetensors` in a folder. Its table and head are cropped or padded to fit."""
    fill_from_folder(model, safetensors_path, layout(config), PREFIX)
