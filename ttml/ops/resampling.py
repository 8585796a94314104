"""Resizing, warping and reshuffling images."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.composite import composite
from ttml.autograd.graph import RawFunction, unchanged
from ttml.autograd.kernels import launch
from ttml.autograd.recording import record_bilinear
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops import pooling, resampling
from ttml.device.ops.copies import dense
from ttml.device.ops.elementwise import multiply
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.resampling import Resize
from ttml.device.ops.views import broadcast_to, permute, reshape, view_reshape
from ttml.device.ops.windows import by_axis
from ttml.device.settings import planner
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes
from ttml.ops import concat, creation, linalg, views
from ttml.ops.operands import Size, apply_linear, as_tensor, raw
from ttml.ops.scatters import gathering
from ttml.ops.views import view_reshaped

__all__ = ["affine_grid", "grid_sample", "interpolate", "pixel_shuffle", "pixel_unshuffle"]

_FILTERS = {"linear": ("linear", 1), "bilinear": ("linear", 2), "trilinear": ("linear", 3), "bicubic": ("cubic", 2)}
_MODES = ("nearest", "nearest-exact", "area", *_FILTERS)


def resized(op: str, x: Tensor, resizes: tuple[Resize, ...]) -> Tensor:
    """Resize the last axes."""
    if resizes[0].mode[0] != "n":
        require_floats(op, input=x.value.spec)
    maps = lambda x: resampling.resample(x, resizes, False), lambda grad: resampling.resample(grad, resizes, True)
    return apply_linear(op, x, *maps)


@planner
def _plan_blocks(images: Spec, factors: Sizes) -> pooling.Pool:
    enlarged = (*images.shape[:2], *map(operator.mul, images.shape[2:], factors))
    return pooling.plan_pool("interpolate", make_spec(enlarged, images.dtype), factors, factors, (0, 0), (1, 1))


def _repeated(images: Tensor, factors: Sequence[int]) -> Tensor:
    """Each pixel as a block of pixels, which is the gradient of summing over such blocks."""
    sums = _plan_blocks(images.value.spec, tuple(factors)), True, 1.0
    maps = lambda x: pooling.avg_pool_backward(x, *sums), lambda grad: pooling.avg_pool(grad, *sums)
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
    x, options = as_tensor("interpolate", input), (mode, align_corners, recompute_scale_factor, antialias)
    resizes = _plan_resizes(x.shape, _as_key(size), _as_key(scale_factor), *options)
    wholes = [each.results // each.size for each in resizes]
    is_nearest = mode[0] == "n" and len(resizes) == 2 and x.is_floating_point()
    if is_nearest and [each.scale for each in resizes] == [1 / max(n, 1) for n in wholes]:
        return _repeated(x, wholes)
    return resized("interpolate", x, resizes)


def _as_key(numbers: Any) -> Any:
    return numbers if numbers is None or type(numbers) in (int, float) else tuple(np.ravel(numbers).tolist())


@planner
def _plan_resizes(
    shape: Sequence[int],
    size: Size | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> tuple[Resize, ...]:
    sizes = shape[2:]
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode is {mode!r}; give one of {', '.join(_MODES)}")
    kind, axes = _FILTERS.get(mode, (mode, len(sizes) or 1))
    if len(sizes) != axes or 0 in sizes:
        raise ValueError(f"interpolate: mode {mode!r} takes [N, C] and {axes} more axes, none empty, not {shape}")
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
    return tuple(Resize(kind, *n, bool(align_corners), antialias) for n in zip(sizes, results, scales, strict=True))


@planner
def _plan_shuffle(op: str, shape: Sizes, r: int) -> tuple[RawFunction, RawFunction]:
    """The op and its inverse, which is also its transpose."""
    if len(shape) < 3 or r < 1:
        raise ValueError(f"{op}: takes [..., C, H, W] and a factor of 1 or more, not {shape} and {r}")
    *batch, deep, height, width = shape
    if op == "pixel_shuffle":
        if deep % (r * r):
            raise ValueError(f"{op}: {deep} channels must be a multiple of {r} squared")
        deep //= r * r
    elif height % r or width % r:
        raise ValueError(f"{op}: height {height} and width {width} must be multiples of {r}")
    else:
        height, width = height // r, width // r
    count, small, large = math.prod(batch), (*batch, deep * r * r, height, width), (*batch, deep, height * r, width * r)

    def shuffled(x: device.Tensor) -> device.Tensor:
        return reshape(permute(view_reshape(x, (count, deep, r, r, height, width)), (0, 1, 4, 2, 5, 3)), large)

    def unshuffled(x: device.Tensor) -> device.Tensor:
        return reshape(permute(view_reshape(x, (count, deep, height, r, width, r)), (0, 1, 3, 5, 2, 4)), small)

    return (shuffled, unshuffled) if op == "pixel_shuffle" else (unshuffled, shuffled)


def _shuffle(op: str, input: Tensor, factor: int) -> Tensor:
    x = raw(op, input)
    return apply_linear(op, input, *_plan_shuffle(op, x.spec.shape, operator.index(factor)), x)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """[..., C * r * r, H, W] to [..., C, H * r, W * r]: channels become blocks of pixels."""
    return _shuffle("pixel_shuffle", input, upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    return _shuffle("pixel_unshuffle", input, downscale_factor)


@functools.lru_cache(8)
def _grid_points(area: Sequence[int], align_corners: bool) -> Array:
    """A column (x, y, ..., 1) for each pixel."""
    ticks = [(2 * np.arange(n) + 1 - n) / max(n - align_corners, 1) for n in area]
    return np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(area)]).reshape(len(area) + 1, -1)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = False) -> Tensor:
    """The grid for `grid_sample` that applies the matrices `theta` [N, 2, 3] to images of `size` (N, C, H, W)."""
    theta, size, axes = as_tensor("affine_grid", theta), tuple(map(operator.index, size)), len(size) - 2
    if theta.shape != (size[0], axes, axes + 1):
        raise ValueError(f"affine_grid: theta has shape {theta.shape}; size {size} needs {(size[0], axes, axes + 1)}")
    points = _grid_points(size[2:], bool(align_corners))
    grid = linalg.product(theta, creation.tensor(points, theta.dtype))  # long rows are quicker than rows of two
    return view_reshaped(views.transpose(grid, 1, 2), (size[0], *size[2:], axes))


def _corner(coordinate: Block, side: Block, size: Block, mode: str, padding_mode: str, align_corners: bool) -> Block:
    """Along one axis: the pixel on one `side` of a point, 0 or 1, and its weight, which is zero off the image."""
    span = size - align_corners
    distance = (coordinate + 1) * (span / 2)
    if padding_mode == "reflection":
        distance = np.where(span > 0, span - abs(distance % np.maximum(2 * span, 1) - span), 0)
    margin = 2 * (padding_mode == "zeros")  # any further is as empty, and might not fit int32
    position, last = distance - 0.5 * (not align_corners), size - 1 + margin
    position = np.where(position <= -margin, -margin, np.where(position >= last, last, position))
    low = np.rint(position) if mode == "nearest" else np.floor(position)
    weight = 1.0 if mode == "nearest" else np.where(side == 0, 1 - (position - low), position - low)
    is_on = (low + side >= 0) & (low + side < size)
    return np.where(is_on, low + side, 0).astype(np.int32), np.where(is_on, weight, 0.0)


@device.Kernel
def _grid_places(outer: Block, coordinate: Block, side: Block, size: Block, **options: Any) -> Block:
    return outer * size + _corner(coordinate, side, size, **options)[0]


@device.Kernel
def _grid_weights(outer: Block, coordinate: Block, side: Block, size: Block, **options: Any) -> Block:
    return outer * _corner(coordinate, side, size, **options)[1]


def _numbered(count: int, axes: int) -> device.Tensor:
    """0 to `count`, before so many `axes` of size one."""
    return device.from_numpy(np.arange(count, dtype=np.int32).reshape(count, *[1] * axes))


@device.Kernel
def _grid_dots(grad: Block, seen: Block) -> Block:
    return (grad * seen).sum(-1, keepdims=True)


_BLEND = resampling.weighted_sum, multiply, _grid_dots  # of the corners' pixels, and its two gradients


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = False
) -> Tensor:
    """Read `input` [N, C, H, W] at the points (x, y) of `grid` [N, OH, OW, 2], where -1 and 1 are the edges."""
    x, grid = as_tensor("grid_sample", input), as_tensor("grid_sample", grid)
    return composite("grid_sample", _sampled, (mode, padding_mode, bool(align_corners)), x, grid)


def _sampled(mode: str, padding_mode: str, align_corners: bool, x: Tensor, grid: Tensor) -> Tensor:
    require_floats("grid_sample", input=x.value.spec, grid=grid.value.spec)
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: mode {mode!r} must be bilinear or nearest, and padding_mode {padding_mode!r} zeros, "
            "border or reflection"
        )
    if x.ndim < 3 or (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], x.ndim - 2):
        raise ValueError(f"grid_sample: a grid of shape {grid.shape} must hold points for each image of {x.shape}")
    # Each axis adds one in front, for the two sides of a point, to the pixels' numbers and to their weights.
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    places = _numbered(x.shape[0], x.ndim - 2)
    weights: Any = 1.0
    for coordinate, size in zip(concat.unbind(views.to(grid, FLOAT32), -1)[::-1], x.shape[2:], strict=True):
        sides = _numbered(1 if mode == "nearest" else 2, len(places.shape))
        places = _grid_places(places, coordinate.value, sides, size, **options)
        (weights,) = launch(_grid_weights, (weights, coordinate, sides, size), options)
    channels, by_corner = x.shape[1], (math.prod(places.shape[: x.ndim - 2]), *grid.shape[:-1])
    pixels = view_reshaped(views.movedim(views.to(x, FLOAT32), 1, -1), (x.shape[0] * math.prod(x.shape[2:]), channels))
    index = broadcast_to(view_reshape(places, (places.spec.size, 1)), (places.spec.size, channels))
    seen = apply_linear("grid_sample", pixels, *gathering(0, index, pixels.shape))
    seen, weights = view_reshaped(seen, (*by_corner, channels)), view_reshaped(weights, (*by_corner, 1))
    factors = seen.value, weights.value
    total = record_bilinear("grid_sample", _BLEND[0](*factors), (seen, weights, None), *factors, _BLEND)
    total = apply_linear("grid_sample", total, unchanged, dense)  # each corner reads the gradient
    return views.to(views.movedim(total, -1, 1), x.dtype)
