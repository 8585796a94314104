"""Max and average pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd import functional
from ttml.autograd.graph import Linear
from ttml.autograd.recording import needs_grad, record_unary, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, INT32, Array
from ttml.device.ops import pooling
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.pooling import Pool
from ttml.device.ops.reductions import hashable
from ttml.device.ops.resampling import Resize, adaptive_windows
from ttml.device.ops.windows import by_axis
from ttml.device.settings import planner
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Dims, Sizes
from ttml.ops import ordering, reductions, views
from ttml.ops.creation import arange
from ttml.ops.operands import Size, as_tensor, named, raw
from ttml.ops.resampling import resized

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

LARGEST_UNEVEN_WINDOW = 36  # pixels. The maxima of larger ones are found one axis at a time


def _check_axes(op: str, axes: int, shape: Sizes) -> None:
    if len(shape) - axes not in (1, 2) or 0 in shape[-axes:]:
        names = ("L", "H, W", "D, H, W")[axes - 1]
        raise ValueError(
            f"{op}: the input has shape {shape}; it must be [N, C] or [C], and {axes} axes, none empty, "
            f"such as [N, C, {names}]"
        )


@planner
def _plan(
    op: str, axes: int, x: Spec, kernel_size: Dims, stride: Dims, padding: Dims, dilation: Dims, ceil_mode: bool
) -> Pool:
    _check_axes(op, axes, x.shape)
    taps = by_axis(op, "kernel_size", kernel_size, axes)
    steps = taps if stride is None else by_axis(op, "stride", stride, axes)
    margins, gaps = by_axis(op, "padding", padding, axes, 0), by_axis(op, "dilation", dilation, axes)
    return pooling.plan_pool(op, x, taps, steps, margins, gaps, ceil_mode)


def _maxima(op: str, input: Tensor, x: device.Tensor, pool: Pool) -> Tensor:
    y, *winners = pooling.max_pool(x, pool, needs_grad(input))
    if winners[0] is None:
        return wrap(y)
    maps = lambda x: pooling.at_winners(x, pool, *winners), lambda g: pooling.max_pool_backward(g, pool, *winners)
    return record_unary(Linear, op, y, input, (maps,))


def _means(op: str, input: Tensor, x: device.Tensor, *settings: Any) -> Tensor:
    maps = lambda x: pooling.avg_pool(x, *settings), lambda grad: pooling.avg_pool_backward(grad, *settings)
    return record_unary(Linear, op, pooling.avg_pool(x, *settings), input, (maps,))


def _max_pool(op: str, axes: int, summary: str) -> Callable[..., Tensor]:
    def max_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        x, window = raw(op, input), (hashable(kernel_size), hashable(stride), hashable(padding), hashable(dilation))
        return _maxima(op, input, x, _plan(op, axes, x.spec, *window, ceil_mode))

    return named(max_pool, op, summary)


max_pool1d = _max_pool("max_pool1d", 1, "`max_pool2d` along the last axis of [N, C, L].")
max_pool2d = _max_pool(
    "max_pool2d",
    2,
    "The largest value in each window of `input` [N, C, H, W]. Of equal values, the first gets the gradient.",
)
max_pool3d = _max_pool("max_pool3d", 3, "`max_pool2d` along the last three axes of [N, C, D, H, W].")


def _avg_pool(op: str, axes: int, summary: str) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if divisor_override == 0:
            raise ValueError(f"{op}: divisor_override is 0; give another number, or None for the window's area")
        x = raw(op, input)
        pool = _plan(op, axes, x.spec, hashable(kernel_size), hashable(stride), hashable(padding), 1, ceil_mode)
        return _means(op, input, x, pool, bool(count_include_pad), divisor_override and float(divisor_override))

    return named(avg_pool, op, summary)


avg_pool1d = _avg_pool("avg_pool1d", 1, "`avg_pool2d` along the last axis of [N, C, L].")
avg_pool2d = _avg_pool("avg_pool2d", 2, "The mean of each window of `input` [N, C, H, W].")
avg_pool3d = _avg_pool("avg_pool3d", 3, "`avg_pool2d` along the last three axes of [N, C, D, H, W].")


def _output_sizes(op: str, sizes: Sequence[int], output_size: Any) -> Sequence[int]:
    if isinstance(output_size, Sequence) and len(output_size) == len(sizes):
        output_size = [size if asked is None else asked for size, asked in zip(sizes, output_size, strict=True)]
    return by_axis(op, "output_size", output_size, len(sizes))


def _even_windows(adaptive: Sequence[tuple[Array, Array]], sizes: Sizes) -> tuple[Sizes, Sizes] | None:
    """The window and the stride of a plain pool that does the same."""
    windows, strides = [], []
    for (places, real), size in zip(adaptive, sizes, strict=True):
        steps = set(np.diff(places[0]).tolist()) or {size}
        if not real.all() or len(steps) > 1 or 0 in steps:
            return None
        windows.append(len(places))
        strides.append(steps.pop())
    return tuple(windows), tuple(strides)


@planner
def _plan_adaptive(op: str, axes: int, x: Spec, output_size: Any) -> tuple[Sequence[int], Pool | None]:
    """The results along each axis, and the pool that gives them if one suits."""
    _check_axes(op, axes, x.shape)
    results = _output_sizes(op, sizes := x.shape[-axes:], output_size)
    if "avg" in op:
        require_floats(op, input=x)
    if max(results) == 1:
        return results, None
    windows = list(map(adaptive_windows, sizes, results))
    if even := _even_windows(windows, sizes):
        return results, pooling.plan_pool(op, x, *even, (0,) * axes, (1,) * axes)
    places = [each for each, _ in windows]
    is_gathered = "max" in op and x.is_float and math.prod(map(len, places)) <= LARGEST_UNEVEN_WINDOW
    return results, pooling.plan_uneven_pool(op, x, places) if is_gathered else None


def _adaptive_avg_pool(op: str, axes: int) -> Any:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        x = raw(op, input)
        results, pool = _plan_adaptive(op, axes, x.spec, hashable(output_size))
        if pool:
            return _means(op, input, x, pool, True, None)
        if max(results) == 1:
            return reductions.mean(input, tuple(range(-axes, 0)), keepdim=True)
        resizes = tuple(Resize("area", n, m, n / m) for n, m in zip(x.shape[-axes:], results, strict=True))
        return resized(op, as_tensor(op, input), resizes)

    return named(adaptive_avg_pool, op, f"Means of {axes}-d windows that cover the input, and number `output_size`.")


def _adaptive_max_pool(op: str, axes: int) -> Any:
    def adaptive_max_pool(input: Tensor, output_size: Any) -> Tensor:
        x = as_tensor(op, input)
        results, pool = _plan_adaptive(op, axes, x.value.spec, hashable(output_size))
        if pool:
            return _maxima(op, x, raw(op, x), pool)
        for axis in range(-1, -1 - axes, -1):  # the last first, so that of equal values the first in memory wins
            if results[axis] == 1:
                x = ordering.max(x, axis, keepdim=True).values
            else:
                places, _ = adaptive_windows(x.shape[axis], results[axis])
                x = ordering.max(x[(..., places, *[slice(None)] * (-1 - axis))], axis - 1).values
        return x

    return named(adaptive_max_pool, op, f"Maxima of {axes}-d windows that cover the input, and number `output_size`.")


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_avg_pool(f"adaptive_avg_pool{axes}d", axes) for axes in (1, 2, 3)
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_max_pool(f"adaptive_max_pool{axes}d", axes) for axes in (1, 2, 3)
)


def places_of_maxima(pool: Callable[[Tensor], Tensor], input: Tensor, axes: int) -> Tensor:
    """Where a max pool finds each result, counted through the last `axes` of its input.

    The pool's derivative along a direction is that direction's element at each maximum, so it picks out the numbers.
    """
    x = views.to(views.detach(input), FLOAT32)
    area = x.shape[-axes:]
    if math.prod(area) > 2**24:
        raise ValueError(f"max_pool: return_indices takes at most {2**24} pixels, not {area}; pool in parts")
    numbers = views.to(arange(math.prod(area)), FLOAT32).reshape(area).expand(x.shape)
    return views.to(functional.jvp(pool, x, numbers)[1], INT32)
