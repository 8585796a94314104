"""Max and average pooling."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.autograd import functional
from ttml.autograd.recording import needs_grad, record_linear
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, INT32
from ttml.device.ops import creation, pooling
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.resampling import Resize, adaptive_windows
from ttml.device.ops.windows import Pair, Slides, by_axis, pair
from ttml.ops import ordering, reductions, views
from ttml.ops.conv import as_row, from_row, on_images
from ttml.ops.creation import arange
from ttml.ops.operands import Size, apply_linear, as_tensor, named
from ttml.ops.resampling import resized
from ttml.ops.views import view_reshaped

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


def _slides(
    op: str, images: Tensor, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Slides:
    taps = pair(op, "kernel_size", kernel_size)
    steps = taps if stride is None else pair(op, "stride", stride)
    settings = pooling.Pooling(taps, steps, pair(op, "padding", padding, 0), pair(op, "dilation", dilation), ceil_mode)
    return pooling.plan_pool(op, images.value.spec, settings)


def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window of `input` [N, C, H, W]. Of equal values, the first gets the gradient."""

    def pooled(images: Tensor) -> Tensor:
        slides = _slides("max_pool2d", images, kernel_size, stride, padding, dilation, ceil_mode)
        y, winners = pooling.max_pool2d(images.get_value(), slides, needs_grad(images))
        if winners is None:
            return Tensor(y)
        maps = (
            lambda x: pooling.at_winners(x, winners, slides),
            lambda g: pooling.max_pool2d_backward(g, winners, slides),
        )
        return record_linear("max_pool2d", y, (images, *maps))

    return on_images("max_pool2d", input, pooled)


def avg_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `input` [N, C, H, W]."""
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override is 0; give another number, or None for the window's area")

    def pooled(images: Tensor) -> Tensor:
        slides = _slides("avg_pool2d", images, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is None:
            divisor = pooling.window_areas(slides, count_include_pad)
        else:
            divisor = creation.full((), divisor_override, FLOAT32)
        maps = (
            lambda x: pooling.avg_pool2d(x, slides, divisor),
            lambda g: pooling.avg_pool2d_backward(g, divisor, slides),
        )
        return apply_linear("avg_pool2d", images, *maps)

    return on_images("avg_pool2d", input, pooled)


def _as_planes(op: str, axes: int, input: Tensor, pool2d: Callable[..., Tensor], *settings: Sequence[int]) -> Tensor:
    """Pool one axis, or a volume's planes and then its depth. Each setting starts with one for an axis left alone."""
    x = _checked(op, axes, input)
    if axes == 1:
        return from_row(pool2d(as_row(x), *settings))
    *leading, depth, height, width = x.shape
    planes = pool2d(view_reshaped(x, (1, math.prod(leading) * depth, height, width)), *(each[2:] for each in settings))
    area = planes.shape[2:]
    y = pool2d(view_reshaped(planes, (*leading, depth, math.prod(area))), *(each[1::-1] for each in settings))
    return view_reshaped(y, (*y.shape[:-1], *area))


def _checked(op: str, axes: int, input: Tensor) -> Tensor:
    x = as_tensor(op, input)
    if x.ndim - axes not in (1, 2) or 0 in x.shape[-axes:]:
        raise ValueError(f"{op}: the input has shape {x.shape}; it must be [N, C] or [C], and {axes} axes, none empty")
    return x


def _window(op: str, axes: int, kernel_size: Size, stride: Size | None, padding: Size) -> list[Sequence[int]]:
    taps = by_axis(op, "kernel_size", kernel_size, axes)
    steps = taps if stride is None else by_axis(op, "stride", stride, axes)
    return [(1, *taps), (1, *steps), (0, *by_axis(op, "padding", padding, axes, 0))]


def _max_pool(op: str, axes: int, summary: str) -> Any:
    def max_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        settings = *_window(op, axes, kernel_size, stride, padding), (1, *by_axis(op, "dilation", dilation, axes))
        return _as_planes(op, axes, input, functools.partial(max_pool2d, ceil_mode=ceil_mode), *settings)

    return named(max_pool, op, summary)


max_pool1d = _max_pool("max_pool1d", 1, "`max_pool2d` along the last axis of [N, C, L].")
max_pool3d = _max_pool("max_pool3d", 3, "`max_pool2d` along the last three axes of [N, C, D, H, W].")


def avg_pool1d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` along the last axis of [N, C, L]."""
    pool2d = functools.partial(avg_pool2d, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _as_planes("avg_pool1d", 1, input, pool2d, *_window("avg_pool1d", 1, kernel_size, stride, padding))


def avg_pool3d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` along the last three axes of [N, C, D, H, W]."""
    options = {"count_include_pad": count_include_pad, "divisor_override": divisor_override and 1}
    pool2d = functools.partial(avg_pool2d, ceil_mode=ceil_mode, **options)  # type: ignore[arg-type]
    y = _as_planes("avg_pool3d", 3, input, pool2d, *_window("avg_pool3d", 3, kernel_size, stride, padding))
    return y / divisor_override if divisor_override else y


def _output_sizes(op: str, sizes: Sequence[int], output_size: Any) -> Sequence[int]:
    if isinstance(output_size, Sequence) and len(output_size) == len(sizes):
        output_size = [size if asked is None else asked for size, asked in zip(sizes, output_size, strict=True)]
    return by_axis(op, "output_size", output_size, len(sizes))


@functools.lru_cache(256)
def _even_windows(sizes: Sequence[int], results: Sequence[int]) -> tuple[Sequence[int], Sequence[int]] | None:
    """The window and the stride of a plain pool that does the same."""
    windows, strides = [], []
    for size, count in zip(sizes, results, strict=True):
        places, real = adaptive_windows(size, count)
        steps = set(np.diff(places[0]).tolist()) or {size}
        if not real.all() or len(steps) > 1 or 0 in steps:
            return None
        windows.append(len(places))
        strides.append(steps.pop())
    return tuple(windows), tuple(strides)


def _adaptive_avg_pool(op: str, axes: int) -> Any:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        x = _checked(op, axes, input)
        require_floats(op, input=x.value.spec)
        results = _output_sizes(op, sizes := x.shape[-axes:], output_size)
        if max(results) == 1:
            return reductions.mean(x, tuple(range(-axes, 0)), keepdim=True)
        if window := _even_windows(sizes, results):
            return (avg_pool1d, avg_pool2d, avg_pool3d)[axes - 1](x, *window)
        return resized(op, x, tuple(Resize("area", n, m, n / m) for n, m in zip(sizes, results, strict=True)))

    return named(adaptive_avg_pool, op, f"Means of {axes}-d windows that cover the input, and number `output_size`.")


def _adaptive_max_pool(op: str, axes: int) -> Any:
    def adaptive_max_pool(input: Tensor, output_size: Any) -> Tensor:
        x = _checked(op, axes, input)
        results = _output_sizes(op, sizes := x.shape[-axes:], output_size)
        if max(results) > 1 and (window := _even_windows(sizes, results)):
            pooled: Tensor = (max_pool1d, max_pool2d, max_pool3d)[axes - 1](x, *window)
            return pooled
        for axis in range(-1, -1 - axes, -1):  # the last first, so that of equal values the first in memory wins
            if results[axis] == 1:
                x = ordering.max(x, axis, keepdim=True).values
            else:
                places, _ = adaptive_windows(sizes[axis], results[axis])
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
