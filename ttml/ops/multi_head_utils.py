"""Splitting projections into attention heads, and joining them again."""

from ttml.autograd.recording import record, record_several
from ttml.autograd.tensor import Tensor
from ttml.device.ops import heads
from ttml.ops.layer_support import takes_operands


def _split(tensor: Tensor, *counts: int) -> list[Tensor]:
    parts = heads.split_heads(tensor.get_value(), counts)
    return record_several(parts, [tensor], lambda grads: [heads.join_heads(grads)])


@takes_operands
def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """[B, 1, S, H * D] to [B, H, S, D]."""
    return _split(x, num_heads)[0]


@takes_operands
def heads_creation(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """[B, 1, S, 3 * E], laid out as queries, keys and values, to three [B, H, S, D]."""
    query, key, value = _split(qkv, num_heads, num_heads, num_heads)
    return query, key, value


@takes_operands
def grouped_heads_creation(qs: Tensor, kvs: Tensor, num_heads: int, num_groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """`kvs` is [B, 1, S, 2 * G * D]: all of the keys, then all of the values."""
    key, value = _split(kvs, num_groups, num_groups)
    query = split_heads(qs, num_heads)
    if num_heads % num_groups or (query.shape[0], query.shape[3]) != (key.shape[0], key.shape[3]):
        raise ValueError(
            f"grouped_heads_creation: queries {query.shape} and keys {key.shape} must agree in batch and head size, "
            "with num_heads a multiple of num_groups"
        )
    return query, key, value


@takes_operands
def heads_fusion(x: Tensor) -> Tensor:
    """[B, H, S, D] to [B, 1, S, H * D]."""
    fused, count = heads.join_heads([x.get_value()]), x.shape[1]
    return record(fused, (x, lambda grad: heads.split_heads(grad, [count])[0]))
