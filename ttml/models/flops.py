"""The usual count of a transformer's arithmetic (Chowdhery et al., 2022, appendix B)."""


def training_flops(parameters: int, layers: int, heads: int, key_size: int, value_size: int, seq_len: int) -> int:
    """For one token, forward and backward: 6 for each parameter that it meets, and 6 for each cached number."""
    return 6 * (parameters + layers * heads * (key_size + value_size) * seq_len)
