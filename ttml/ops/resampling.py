"""Resizing, warping and reshuffling images."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, INT32, DataType
from ttml.device.ops import pooling, resampling
from ttml.device.ops.creation import full
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.resampling import Resize
from ttml.device.ops.windows import Slide, by_axis
from ttml.ops import concat, creation, elementwise, linalg, logic, views
from ttml.ops.operands import Size, apply_linear, as_tensor
from ttml.ops.views import view_reshaped

__all__ = ["affine_grid", "grid_sample", "interpolate", "pixel_shuffle", "pixel_unshuffle"]

_FILTERS = {"linear": ("linear", 1), "bilinear": ("linear", 2), "trilinear": ("linear", 3), "bicubic": ("cubic", 2)}
_MODES = ("nearest", "nearest-exact", "area", *_FILTERS)


def _along(op: str, x: Tensor, axis: int, resize: Resize, dtype: DataType) -> Tensor:
    own = x.dtype
    maps = (
        lambda x: resampling.resample(x, axis, resize, False, dtype),
        lambda grad: resampling.resample(grad, axis, resize, True, own),
    )
    return apply_linear(op, x, *maps)


def resized(op: str, x: Tensor, resizes: Sequence[Resize]) -> Tensor:
    """Resize the last axes, one at a time. Only the last result is rounded."""
    if resizes[0].mode[0] != "n":
        require_floats(op, input=x.value.spec)
    dtype, changes = x.dtype, list(enumerate(resizes, x.ndim - len(resizes)))[::-1]
    changes = [(axis, each) for axis, each in changes if each.size != each.results or each.scale != 1] or changes[:1]
    for axis, resize in changes:
        x = _along(op, x, axis, resize, dtype if axis == changes[-1][0] else FLOAT32)
    return x


def _repeated(images: Tensor, factors: Sequence[int]) -> Tensor:
    """Each pixel as a block of pixels, which is the gradient of summing over such blocks."""
    down, across = (Slide(size * n, n, n, 1, 0, size) for size, n in zip(images.shape[2:], factors, strict=True))
    one, slides = full((), 1, FLOAT32), (down, across)
    maps = lambda x: pooling.avg_pool2d_backward(x, one, slides), lambda grad: pooling.avg_pool2d(grad, slides, one)
    return apply_linear("interpolate", images, *maps)


def interpolate(
    input: Tensor,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize `input` [N, C, ...]. Modes: nearest, nearest-exact, area, linear, bilinear, trilinear and bicubic."""
    x = as_tensor("interpolate", input)
    sizes = x.shape[2:]
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode is {mode!r}; give one of {', '.join(_MODES)}")
    kind, axes = _FILTERS.get(mode, (mode, len(sizes) or 1))
    if len(sizes) != axes or 0 in sizes:
        raise ValueError(f"interpolate: mode {mode!r} takes [N, C] and {axes} more axes, none empty, not {x.shape}")
    if mode not in _FILTERS and (align_corners is not None or antialias):
        raise ValueError(f"interpolate: align_corners and antialias mean nothing in mode {mode!r}; leave them out")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor, and not both")
    factors: Any = None if scale_factor is None else np.ravel(scale_factor).tolist()
    if factors is not None:
        if len(factors) not in (1, axes):
            raise ValueError(f"interpolate: scale_factor is {scale_factor}; give one number, or {axes}")
        factors = factors * (axes // len(factors))
        size = [math.floor(each * factor) for each, factor in zip(sizes, factors, strict=True)]
    results = by_axis("interpolate", "size", size, axes)
    if factors is None or recompute_scale_factor:
        scales = [each / result for each, result in zip(sizes, results, strict=True)]
    else:
        is_copied = kind != "cubic" or antialias  # an axis whose size does not change, in PyTorch
        scales = [1 if is_copied and n == m else 1 / by for n, m, by in zip(sizes, results, factors, strict=True)]
    wholes = [result // each for each, result in zip(sizes, results, strict=True)]
    if kind[0] == "n" and axes == 2 and x.is_floating_point() and scales == [1 / max(n, 1) for n in wholes]:
        return _repeated(x, wholes)
    options = bool(align_corners), antialias
    return resized("interpolate", x, [Resize(kind, *n, *options) for n in zip(sizes, results, scales, strict=True)])


def _blocks(op: str, input: Tensor, factor: int) -> tuple[Tensor, Sequence[int], Sequence[int]]:
    x = as_tensor(op, input)
    if x.ndim < 3 or factor < 1:
        raise ValueError(f"{op}: takes [..., C, H, W] and a factor of 1 or more, not {x.shape} and {factor}")
    return x, x.shape[:-3], x.shape[-3:]


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """[..., C * r * r, H, W] to [..., C, H * r, W * r]: channels become blocks of pixels."""
    (x, batch, (deep, height, width)), r = _blocks("pixel_shuffle", input, upscale_factor), upscale_factor
    if deep % (r * r):
        raise ValueError(f"pixel_shuffle: {deep} channels must be a multiple of {r} squared")
    blocks = views.permute(view_reshaped(x, (math.prod(batch), deep // (r * r), r, r, height, width)), 0, 1, 4, 2, 5, 3)
    return views.reshaped(blocks, (*batch, deep // (r * r), height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    (x, batch, (deep, height, width)), r = _blocks("pixel_unshuffle", input, downscale_factor), downscale_factor
    if height % r or width % r:
        raise ValueError(f"pixel_unshuffle: height {height} and width {width} must be multiples of {r}")
    blocks = views.permute(view_reshaped(x, (math.prod(batch), deep, height // r, r, width // r, r)), 0, 1, 3, 5, 2, 4)
    return views.reshaped(blocks, (*batch, deep * r * r, height // r, width // r))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = False) -> Tensor:
    """The grid for `grid_sample` that applies the matrices `theta` [N, 2, 3] to images of `size` (N, C, H, W)."""
    theta, axes = as_tensor("affine_grid", theta), len(size) - 2
    if theta.shape != (size[0], axes, axes + 1):
        raise ValueError(f"affine_grid: theta has shape {theta.shape}; size {size} needs {(size[0], axes, axes + 1)}")
    ticks = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in size[2:]]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(size[2:])], -1).reshape(-1, axes + 1)
    grid = linalg.product(creation.tensor(points, theta.dtype), theta, transpose_b=True)
    return view_reshaped(grid, (size[0], *size[2:], axes))


def _in_pixels(coordinate: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    span, edge = size - align_corners, 0 if align_corners else -0.5
    distance = (coordinate + 1) * (span / 2)
    if padding_mode == "reflection" and span:
        distance = span - abs(distance % (2 * span) - span)
    if padding_mode == "zeros":
        return elementwise.clamp(distance + edge, -2, size + 1)  # any further is as empty, and might not fit int32
    return elementwise.clamp(distance + edge, 0, size - 1)


def _neighbours(position: Tensor, size: int, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels along one axis that a position reads, with their weights, which are zero off the image."""
    low = (elementwise.round if mode == "nearest" else elementwise.floor)(views.detach(position))
    pixels = [(low, 1.0)] if mode == "nearest" else [(low, 1 - (position - low)), (low + 1, position - low)]
    inside = [(place, weight, (place >= 0) & (place < size)) for place, weight in pixels]
    return [(views.to(logic.where(on, place, 0), INT32), logic.where(on, weight, 0.0)) for place, weight, on in inside]


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = False
) -> Tensor:
    """Read `input` [N, C, H, W] at the points (x, y) of `grid` [N, OH, OW, 2], where -1 and 1 are the edges."""
    x, grid = as_tensor("grid_sample", input), as_tensor("grid_sample", grid)
    require_floats("grid_sample", input=x.value.spec, grid=grid.value.spec)
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: mode {mode!r} must be bilinear or nearest, and padding_mode {padding_mode!r} zeros, "
            "border or reflection"
        )
    if x.ndim < 3 or (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], x.ndim - 2):
        raise ValueError(f"grid_sample: a grid of shape {grid.shape} must hold points for each image of {x.shape}")
    coordinates = zip(concat.unbind(views.to(grid, FLOAT32), -1)[::-1], x.shape[2:], strict=True)
    by_axes = [_neighbours(_in_pixels(at, n, padding_mode, bool(align_corners)), n, mode) for at, n in coordinates]
    pixels = views.movedim(views.to(x, FLOAT32), 1, -1)
    image = view_reshaped(creation.arange(x.shape[0]), (x.shape[0], *[1] * (x.ndim - 2)))
    terms = []
    for corner in itertools.product(*by_axes):
        places, weights = zip(*corner, strict=True)
        terms.append(pixels[(image, *places)] * views.unsqueeze(functools.reduce(elementwise.mul, weights), -1))
    return views.to(views.movedim(functools.reduce(elementwise.add, terms), -1, 1), x.dtype)
