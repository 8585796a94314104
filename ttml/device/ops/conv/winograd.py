"""Convolution by 3x3 filters with fewer multiplications: F(2x2, 3x3) and F(4x4, 3x3) of Lavin and Gray.

Tiles of the images, and the filters, are read as polynomials and evaluated at a few points. At each point the
convolution is one matmul over the channels, and the results are interpolated from those. Images are [N, H, W, C], and
filters [O, 3, 3, C].
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul
from ttml.device.ops.views import permute, slice_dim, transpose, view_reshape
from ttml.device.ops.windows import Slide, Slides, each_tap, framed, interior, largest_part, windows
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

TAPS = 3
# By the side of a tile; infinity is one more. These lose about half as much to rounding as the usual 1 and 2.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# What it costs to transform one value of the images, and of the filters, in the multiply-adds of a matmul.
IMAGE_COST, FILTER_COST = 16, 20
LAUNCH_COST = 10**7  # of launching kernels with so many operands
FEWEST_TILES = 64  # in one thread's part: fewer would not repay packing the filters
PART_FILTERS = 64  # in one thread's part, where it is the filters that are split
SUMMED_ELEMENTS = 2**19  # of the transformed images that are added into the filters' gradient at once


def best_tile(slides: Slides, x: Spec, filters: int) -> int | None:
    """The side of the tile that makes this convolution cheapest, or None if patches are cheaper or no tile fits."""
    if any((each.taps, each.stride, each.dilation) != (TAPS, 1, 1) or each.padding >= TAPS for each in slides):
        return None
    batch, channels = x.shape[:2]

    def cost(side: int | None) -> int:
        tiles = batch * math.prod(ceil_div(each.places, side or 1) for each in slides)
        if side is None:  # bfloat16 may multiply twice as fast, but values at the points need float32's precision
            return TAPS**2 * tiles * channels * filters // (1 if x.dtype is FLOAT32 else 2)
        transforms = IMAGE_COST * tiles * (channels + filters) + FILTER_COST * channels * filters
        return LAUNCH_COST + (side + TAPS - 1) ** 2 * (tiles * channels * filters + transforms)

    return min((None, *POINTS), key=cost)


@functools.cache
def _matrices(side: int) -> dict[str, Array]:
    """The paper's transposed B, its G and its A: each takes one axis of a tile to the points."""
    points = POINTS[side]
    others = [[other for other in points if other != point] for point in points]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)]
    return {
        "images": np.array([*([*np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]]),
        "filters": powers(TAPS) / np.array([*scales, 1])[:, None],
        "results": powers(side),
    }


def _weighted_sum(weights: Array, values: Sequence[Block]) -> Block:
    """Values whose weights differ only in sign share one multiplication."""

    def signed_sum(terms: list[tuple[float, Block]]) -> tuple[float, Block]:
        (first, total), *rest = terms
        for weight, value in rest:
            total = total + value if weight * first > 0 else total - value
        return first, total

    by_size: dict[float, list[tuple[float, Block]]] = {}
    for weight, value in zip(weights.tolist(), values, strict=True):
        if weight:
            by_size.setdefault(abs(weight), []).append((weight, value))
    return functools.reduce(
        operator.add, (total if weight == 1 else total * weight for weight, total in map(signed_sum, by_size.values()))
    )


@Kernel
def _winograd(bias: Block, *tile: Block, side: int, of: str, back: bool) -> list[Block]:
    """`M @ tile @ M.T + bias`, with each element of the tile an operand. Going `back` from the points transposes M."""
    matrix = _matrices(side)[of].T if back else _matrices(side)[of]
    width = matrix.shape[1]
    rows = [[_weighted_sum(weights, tile[column::width]) for column in range(width)] for weights in matrix]
    results = [_weighted_sum(weights, row) for row in rows for weights in matrix]
    return results if bias is None else [each + bias for each in results]


def _by_point(side: int, *shape: int) -> Tensor:
    """Room for values of `shape` at each point. A gap keeps the points from sharing the same sets of the cache."""
    count, size = side + TAPS - 1, math.prod(shape)
    return view_reshape(slice_dim(empty((count, count, size + 16), FLOAT32), 2, 0, size), (count, count, *shape))


def _to_points(tiles: Sequence[Tensor], side: int, of: str) -> Tensor:
    """The elements of tiles, each [..., C], as a matrix of C columns at each point."""
    out = _by_point(side, *tiles[0].shape)
    _winograd.several(None, *tiles, side=side, of=of, back=False, out=each_tap(out))
    return view_reshape(out, (*out.shape[:2], -1, out.shape[-1]))


class _Tiling(NamedTuple):
    side: int
    read: Slides  # the tiles of the images, which overlap
    written: Slides  # those of the results
    turned: bool  # the filters are turned half round, and go from O to C

    @property
    def grid(self) -> Sizes:
        return self.written[0].places, self.written[1].places

    def images(self, images: Tensor) -> Tensor:
        return _to_points(each_tap(windows(framed(images, self.read, 0), self.read)), self.side, "images")

    def gradient(self, grad: Tensor) -> Tensor:
        return _to_points(each_tap(windows(framed(grad, self.written, 0), self.written)), self.side, "results")

    def filters(self, weight: Tensor) -> Tensor:
        """`weight` is [results, 3, 3, inputs], and at each point it becomes [inputs, results]."""
        if self.turned:
            return _to_points(each_tap(permute(weight, (1, 2, 3, 0)))[::-1], self.side, "filters")
        return transpose(_to_points(each_tap(permute(weight, (1, 2, 0, 3))), self.side, "filters"))

    def multiply(self, images: Tensor, filters: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Fill `out` from the images and the filters at the points."""
        batch, *area, channels = out.shape
        products = _by_point(self.side, batch, *self.grid, channels)
        matmul(images, filters, out=view_reshape(products, (*products.shape[:2], -1, channels)))
        covered = [count * self.side for count in self.grid]
        frame = out if covered == area else empty((batch, *covered, channels), FLOAT32)
        tiles = each_tap(windows(frame, self.written))
        _winograd.several(bias, *each_tap(products), side=self.side, of="results", back=True, out=tiles)
        if frame is not out:
            copy_into(out, interior(frame, self.written))

    def filters_gradient(self, total: Tensor, out: Tensor) -> None:
        taps = each_tap(permute(out, (1, 2, 0, 3)))
        _winograd.several(None, *each_tap(total), side=self.side, of="filters", back=True, out=taps)

    def filters_in_part(self, batch: int, weight: Tensor) -> int | None:
        """None if the images outweigh the filters: the larger is transformed in parts, which stay in cache."""
        results = weight.shape[0]
        if batch * math.prod(self.grid) > results:
            return None
        part = largest_part(results, PART_FILTERS)
        return part if 2 * part >= PART_FILTERS else results


@functools.lru_cache(256)
def _tiling(slides: Slides, side: int, turned: bool) -> _Tiling:
    def along(each: Slide) -> tuple[Slide, Slide]:
        if turned:
            each = each._replace(size=each.places, places=each.size, padding=TAPS - 1 - each.padding)
        count = ceil_div(each.places, side)
        return Slide(each.size, side + TAPS - 1, side, 1, each.padding, count), Slide(
            each.places, side, side, 1, 0, count
        )

    down, across = map(along, slides)
    return _Tiling(side, (down[0], across[0]), (down[1], across[1]), turned)


def _winograd_by_images(tiling: _Tiling, images: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    tiling.multiply(tiling.images(images), filters, bias, out)


def _winograd_by_filters(tiling: _Tiling, weight: Tensor, out: Tensor, bias: Tensor | None, images: Tensor) -> None:
    tiling.multiply(images, tiling.filters(weight), bias, permute(out, (1, 2, 3, 0)))


def _convolve(tiling: _Tiling, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if part := tiling.filters_in_part(images.shape[0], weight):
        split = weight, permute(out, (3, 0, 1, 2)), bias
        map_over_batch(_winograd_by_filters, (tiling,), (part,), split, (tiling.images(images),))
    else:
        part = largest_part(images.shape[0], ceil_div(FEWEST_TILES, math.prod(tiling.grid)))
        map_over_batch(_winograd_by_images, (tiling,), (part,), (images, out), (tiling.filters(weight), bias))


def forward(slides: Slides, side: int, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    _convolve(_tiling(slides, side, False), images, out, weight, bias)


def input_backward(slides: Slides, side: int, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    """It is a convolution too, by the filters turned half round."""
    _convolve(_tiling(slides, side, True), grad, out, transpose(weight, 0, 3), bias)


def _winograd_backward(tiling: _Tiling, grad: Tensor, out: Tensor, images: Tensor) -> None:
    total = _by_point(tiling.side, *out.shape[::3])
    matmul(tiling.gradient(permute(grad, (1, 2, 3, 0))), images, transpose_a=True, out=total)
    tiling.filters_gradient(total, out)


def weight_backward(slides: Slides, side: int, grad: Tensor, images: Tensor, out: Tensor) -> None:
    tiling, (batch, *_, channels) = _tiling(slides, side, False), images.shape
    if part := tiling.filters_in_part(batch, out):
        split = permute(grad, (3, 0, 1, 2)), out
        map_over_batch(_winograd_backward, (tiling,), (part,), split, (tiling.images(images),))
        return
    total = _by_point(side, *out.shape[::3])
    tiles = max(SUMMED_ELEMENTS // (total.shape[0] ** 2 * channels), 2 * FEWEST_TILES)
    step = ceil_div(tiles, math.prod(tiling.grid))
    for start in range(0, batch, step):
        upstream, seen = (slice_dim(each, 0, start, start + step) for each in (grad, images))
        matmul(
            tiling.gradient(upstream), tiling.images(seen), transpose_a=True, bias=total if start else None, out=total
        )
    tiling.filters_gradient(total, out)
