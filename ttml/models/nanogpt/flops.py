"""NanoGPT's arithmetic."""

from ttml.models.flops import training_flops
from ttml.models.nanogpt.config import NanoGPTConfig
from ttml.models.transformer import WeightTyingType


def calculate_flops_per_token(config: NanoGPTConfig, seq_len: int) -> int:
    """Floating-point operations to train on one token of a sequence of `seq_len`."""
    width = config.n_embd
    norm, biases = (2 if config.bias else 1) * width, 9 * width if config.linear_bias else 0
    rows = config.vocab_size * (1 if config.weight_tying is WeightTyingType.Enabled else 2)
    rows += config.block_size if config.positional_embedding_type == "trainable" else 0
    parameters = rows * width + config.n_layer * (12 * width**2 + biases + 2 * norm) + norm
    size = width // config.n_head
    return training_flops(parameters, config.n_layer, config.n_head, size, size, seq_len)
