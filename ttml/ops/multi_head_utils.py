"""Splitting projections into attention heads, and joining them again."""

from ttml.autograd.recording import record, record_several
from ttml.autograd.tensor import Tensor
from ttml.device.ops import heads


def _split(tensor: Tensor, *counts: int) -> list[Tensor]:
    return record_several(heads.split_heads(tensor.value, counts), [tensor], lambda grads: [heads.join_heads(grads)])


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """[B, 1, S, H * D] to [B, H, S, D]."""
    return _split(x, num_heads)[0]


def heads_creation(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """[B, 1, S, 3 * E], laid out as queries, keys and values, to three [B, H, S, D]."""
    query, key, value = _split(qkv, num_heads, num_heads, num_heads)
    return query, key, value


def grouped_heads_creation(qs: Tensor, kvs: Tensor, num_heads: int, num_groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """`kvs` is [B, 1, S, 2 * G * D]: all of the keys, then all of the values."""
    key, value = _split(kvs, num_groups, num_groups)
    return split_heads(qs, num_heads), key, value


def heads_fusion(x: Tensor) -> Tensor:
    """[B, H, S, D] to [B, 1, S, H * D]."""
    fused, count = heads.join_heads([x.value]), x.shape[1]
    return record(fused, (x, lambda grad: heads.split_heads(grad, [count])[0]))
