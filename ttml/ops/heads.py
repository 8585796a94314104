"""Splitting a projection into attention's heads, and joining them again."""

from collections.abc import Sequence
from typing import Any

from ttml.autograd.recording import RawListFunction, record_rearrangement
from ttml.autograd.tensor import Tensor
from ttml.device.ops import heads
from ttml.ops.operands import raw


def _head_maps(counts: Sequence[int], split: Any = heads.split_heads) -> tuple[RawListFunction, RawListFunction]:
    return lambda whole: split(whole[0], counts), lambda parts: [heads.join_heads(parts)]


def split_heads(input: Tensor, *counts: int) -> list[Tensor]:
    """[B, 1, S, H * D] to consecutive runs of `counts` heads, each [B, count, S, D]."""
    split, join = _head_maps(counts)
    return record_rearrangement("split_heads", split([raw("split_heads", input)]), [input], split, join)


def join_heads(input: Tensor) -> Tensor:
    """[B, H, S, D] to [B, 1, S, H * D]."""
    x = raw("heads_fusion", input)
    split, join = _head_maps(x.spec.shape[1:2], heads.unfuse_heads)
    return record_rearrangement("heads_fusion", join([x]), [input], join, split)[0]
