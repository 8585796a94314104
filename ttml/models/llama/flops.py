"""Llama's arithmetic."""

from typing import Any

from ttml.models.flops import training_flops
from ttml.models.llama.config import LlamaConfig
from ttml.models.transformer import WeightTyingType


def llama_like_flops(config: Any, extra: int, seq_len: int) -> int:
    """For a config with Llama's fields, whose blocks each have `extra` more parameters than a Llama's."""
    width, layers, heads = config.hidden_size, config.num_hidden_layers, config.num_attention_heads
    size = config.head_size
    rows = config.vocab_size * (1 if config.weight_tying is WeightTyingType.Enabled else 2)
    block = width * (2 * (heads + config.num_key_value_heads) * size + 3 * config.mlp_width + 2) + extra
    return training_flops(rows * width + layers * block + width, layers, heads, size, size, seq_len)


def calculate_flops_per_token(config: LlamaConfig, seq_len: int) -> int:
    """Floating-point operations to train on one token of a sequence of `seq_len`. Biases are not counted."""
    return llama_like_flops(config, 0, seq_len)
