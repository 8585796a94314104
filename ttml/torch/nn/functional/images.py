"""Pools, patches and resizing, where PyTorch's names or arguments are not the flat face's."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.ops.pooling import places_of_maxima

__all__ = [
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "channel_shuffle",
    "fold",
    "local_response_norm",
    "lp_pool1d",
    "lp_pool2d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "unfold",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

unfold, fold, upsample, upsample_nearest = ttml.im2col, ttml.col2im, ttml.interpolate, ttml.interpolate
upsample_bilinear = functools.partial(ttml.interpolate, mode="bilinear", align_corners=True)


def _maxima(pool: Callable[[Tensor], Tensor], input: Tensor, axes: int, return_indices: bool) -> Any:
    return (pool(input), places_of_maxima(pool, input, axes)) if return_indices else pool(input)


def _max_pool(pool: Callable[..., Tensor], axes: int) -> Any:
    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = kernel_size, stride or None, padding, dilation, ceil_mode
        return _maxima(lambda x: pool(x, *window), input, axes, return_indices)

    return max_pool


def _adaptive_max_pool(pool: Callable[..., Tensor], axes: int) -> Any:
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        return _maxima(lambda x: pool(x, output_size), input, axes, return_indices)

    return adaptive_max_pool


def _max_unpool(
    axes: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each maximum back in its place."""
    if output_size is None:
        steps = np.subtract(input.shape[-axes:], 1) * (stride or kernel_size)
        output_size = (steps + kernel_size - np.multiply(2, padding)).tolist()
    leading, area = input.shape[:-axes], output_size[-axes:]
    empty = ttml.zeros(*leading, math.prod(area), dtype=input.dtype)
    return ttml.scatter(empty, -1, indices.flatten(-axes), input.flatten(-axes)).reshape(*leading, *area)


def _lp_pool(
    axes: int, input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Any:
    means = (ttml.avg_pool1d, ttml.avg_pool2d)[axes - 1](input**norm_type, kernel_size, stride, 0, ceil_mode)
    sums = means * int(np.broadcast_to(kernel_size, axes).prod())
    return ttml.where(sums == 0, 0.0, sums) ** (1 / norm_type)  # with no gradient at zero


lp_pool1d, lp_pool2d = (functools.partial(_lp_pool, axes) for axes in (1, 2))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (ttml.max_pool1d, ttml.max_pool2d, ttml.max_pool3d), (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(
    _adaptive_max_pool, (ttml.adaptive_max_pool1d, ttml.adaptive_max_pool2d, ttml.adaptive_max_pool3d), (1, 2, 3)
)
max_unpool1d, max_unpool2d, max_unpool3d = (functools.partial(_max_unpool, axes) for axes in (1, 2, 3))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return input.reshape(len(input), groups, -1, *input.shape[2:]).transpose(1, 2).reshape(input.shape)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    squares = ttml.pad((input * input).flatten(2).mT, (size // 2, (size - 1) // 2))
    return input / (ttml.avg_pool1d(squares, size, 1).mT.reshape(input.shape) * alpha + k) ** beta
