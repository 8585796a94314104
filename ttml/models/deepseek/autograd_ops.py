"""Ops under the names that tt-train's DeepSeek gives them."""

from collections.abc import Sequence

from ttml.autograd import Tensor
from ttml.ops import flat, multi_head_utils

__all__ = ["autograd_concat", "autograd_sigmoid", "autograd_slice", "autograd_softmax", "autograd_split", "split_heads"]

split_heads = multi_head_utils.split_heads


def autograd_slice(tensor: Tensor, start: Sequence[int], end: Sequence[int]) -> Tensor:
    return tensor[tuple(slice(*ends) for ends in zip(start, end, strict=True))]


def autograd_concat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return flat.cat(tensors, dim)


def autograd_split(tensor: Tensor, sizes: Sequence[int], dim: int) -> tuple[Tensor, ...]:
    return flat.split(tensor, sizes, dim)


def autograd_sigmoid(tensor: Tensor) -> Tensor:
    return flat.sigmoid(tensor)


def autograd_softmax(tensor: Tensor) -> Tensor:
    return flat.softmax(tensor, -1)
