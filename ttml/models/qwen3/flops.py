"""Qwen3's arithmetic."""

from ttml.models.llama.flops import llama_like_flops
from ttml.models.qwen3.config import Qwen3Config


def calculate_flops_per_token(config: Qwen3Config, seq_len: int) -> int:
    """Floating-point operations to train on one token of a sequence of `seq_len`."""
    size = config.head_dim
    biases = (config.num_attention_heads + 2 * config.num_key_value_heads) * size + config.hidden_size
    extra = 2 * size + (biases if config.attention_bias else 0)
    return llama_like_flops(config, extra, seq_len)
