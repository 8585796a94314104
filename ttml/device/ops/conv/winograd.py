"""Convolution by two or three taps with fewer multiplications, by Winograd's method as Lavin and Gray give it.

Tiles of the images, and the filters, are read as polynomials and evaluated at a few points. At each point the
convolution is one matmul over the channels, and a tile of results is interpolated from those. All of it is float32.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops.conv import costs
from ttml.device.ops.conv.method import count_parts, images_in_part, runs_parts, sum_over_batch
from ttml.device.ops.copies import copy_into, dense
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul
from ttml.device.ops.views import broadcast_to, permute, pick, slice_dim, transpose, view_reshape
from ttml.device.ops.windows import Slide, Slides, each_tap, framed, interior, largest_part, new_frame, windows
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.settings import thread_count
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.strides import Sizes

# By their number, which counts infinity. The five and the six lose about half as much to rounding as the usual ones.
POINTS = {4: (0, 1, -1), 5: (0.375, -0.375, 1.25, -1.25), 6: (0, 0.625, -0.625, 1.5, -1.5)}
NARROWEST = 32  # with fewer channels, or two taps, six points would double the rounding error and gain little time
BY_TAP = (2, 3, 0, 1, 4)  # a weight as [KH, KW, groups, results, inputs]
FEWEST_TILES = 64  # in one thread's part: fewer would not repay reading the filters, unless those are few
STEP_FILTERS = 32  # transformed at once, where it is the filters that are split
SUMMED_ELEMENTS = 2**19  # of the transformed images that are added into the filters' gradient at once


@functools.cache
def _matrices(count: int, side: int) -> dict[str, Array]:
    """The paper's transposed B, its G and its A, for `side` results: each takes one axis of a tile to the points."""
    if count == 1:  # along a signal's height
        return dict.fromkeys(("images", "filters", "results"), np.ones((1, 1)))
    points = POINTS[count]
    others = [[other for other in points if other != point] for point in points]

    def powers(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)]
    return {
        "images": np.array([*([*np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]]),
        "filters": powers(count + 1 - side) / np.array([*scales, 1])[:, None],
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
def _winograd(bias: Block, *tile: Block, sizes: tuple[Sizes, ...], of: str, back: bool) -> list[Block]:
    """`D @ tile @ A.T + bias`, with each element of the tile an operand. Going `back` from the points, both turn."""
    down, across = (_matrices(*each)[of].T if back else _matrices(*each)[of] for each in sizes)
    width = across.shape[1]
    rows = [[_weighted_sum(weights, tile[column::width]) for column in range(width)] for weights in down]
    results = [_weighted_sum(weights, row) for row in rows for weights in across]
    return results if bias is None else [each + bias for each in results]


class _Tiling(NamedTuple):
    """One convolution, cut into tiles. Its weight is [groups, results, KH, KW, inputs]."""

    read: Slides  # the tiles of the images, which overlap
    written: Slides  # those of the results
    turned: bool  # the filters are turned half round, and lie with the results' channels innermost

    @classmethod
    def of(cls, slides: Slides, points: int, turned: bool) -> "_Tiling":
        read, written = [], []
        for each in slides:
            side = 1 if each.taps == 1 else points + 1 - each.taps
            read.append(each._replace(taps=side + each.taps - 1, stride=side, places=ceil_div(each.places, side)))
            written.append(Slide(each.places, side, side, 1, 0, ceil_div(each.places, side)))
        return cls((read[0], read[1]), (written[0], written[1]), turned)

    @property
    def points(self) -> int:
        return self.read[0].taps * self.read[1].taps

    @property
    def tiles(self) -> int:
        """In each image."""
        return self.read[0].places * self.read[1].places

    def cost(self, batch: int, groups: int, channels: int, filters: int) -> int:
        unit, tiles = costs.current(), batch * self.tiles
        transforms = unit.image * tiles * (channels + filters) + unit.filter * channels * filters
        return unit.launch + self.points * groups * (costs.product(tiles, channels, filters) + transforms)

    def by_point(self, *shape: int) -> Tensor:
        """Room for values of `shape` at each point. A gap keeps the points from sharing the same sets of the cache."""
        grid, size = (self.read[0].taps, self.read[1].taps), math.prod(shape)
        return view_reshape(slice_dim(empty((*grid, size + 16), FLOAT32), 2, 0, size), (*grid, *shape))

    def _transform(self, of: str, tile: Sequence[Tensor], out: Tensor, back: bool, bias: Tensor | None = None) -> None:
        sizes = tuple([(read.taps, written.taps) for read, written in zip(self.read, self.written, strict=True)])
        _winograd.several(bias, *tile, sizes=sizes, of=of, back=back, out=each_tap(out))

    def _to_points(self, of: str, tile: Sequence[Tensor]) -> Tensor:
        out = self.by_point(*tile[0].shape)
        self._transform(of, tile, out, back=False)
        return out

    def images(self, images: Tensor, groups: int) -> Tensor:
        tile = each_tap(windows(framed(images, self.read, 0), self.read))
        return _matrices_of(self._to_points("images", tile), groups)

    def gradient(self, grad: Tensor, groups: int) -> Tensor:
        tile = each_tap(windows(framed(grad, self.written, 0), self.written))
        return _matrices_of(self._to_points("results", tile), groups)

    def filters(self, weight: Tensor) -> Tensor:
        """[groups, inputs, results] at each point."""
        if self.turned:
            return self._to_points("filters", each_tap(permute(weight, (2, 3, 0, 4, 1)))[::-1])
        return transpose(self._to_points("filters", each_tap(permute(weight, BY_TAP))))

    def new_total(self, weight: Tensor) -> Tensor:
        """Room for the filters' gradient at the points."""
        return self.by_point(*weight.shape[:2], weight.shape[4])

    def filters_gradient(self, total: Tensor, out: Tensor) -> None:
        self._transform("filters", each_tap(total), permute(out, BY_TAP), back=True)

    def multiply(self, images: Tensor, filters: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Fill `out` from the images and the filters at the points."""
        (down, across), batch, channels = self.written, out.shape[0], out.shape[3]
        products = self.by_point(batch, down.places, across.places, channels)
        matmul(images, filters, out=_matrices_of(products, filters.shape[2]))
        overhangs = (down.extent, across.extent) != out.shape[1:3]
        frame = new_frame(batch, channels, self.written, out.dtype, None) if overhangs else out
        self._transform("results", each_tap(products), windows(frame, self.written), back=True, bias=bias)
        if overhangs:
            copy_into(out, interior(frame, self.written))

    def filters_in_part(self, batch: int, groups: int, results: int) -> int | None:
        """One thread's share of a group. None if the images outweigh the filters: it is the larger that is split."""
        if batch * self.tiles > results:
            return None
        part = largest_part(results, max(groups * results // thread_count(), 2 * STEP_FILTERS))
        return part if part >= STEP_FILTERS else results


def _matrices_of(by_point: Tensor, groups: int) -> Tensor:
    """[groups, tiles, channels] at each point."""
    return transpose(view_reshape(by_point, (*by_point.shape[:2], -1, groups, by_point.shape[-1] // groups)), 2, 3)


def _by_group(tensor: Tensor, groups: int) -> Tensor:
    """With its first axis split among the groups."""
    return view_reshape(tensor, (groups, tensor.shape[0] // groups, *tensor.shape[1:]))


def _by_filter(results: Tensor, groups: int) -> Tensor:
    """The view [groups, filters, N, H, W]."""
    return _by_group(permute(results, (3, 0, 1, 2)), groups)


def _as_images(by_filter: Tensor) -> Tensor:
    return permute(view_reshape(by_filter, (-1, *by_filter.shape[2:])), (1, 2, 3, 0))


def _winograd_by_images(tiling: _Tiling, images: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    tiling.multiply(tiling.images(images, filters.shape[2]), filters, bias, out)


def _for_each_filter(images: Tensor, weight: Tensor) -> Tensor:
    """The view [groups, filters, N, H, W, inputs], which is split as the filters are."""
    groups, filters, *_, channels = weight.shape
    by_group = permute(view_reshape(images, (*images.shape[:3], groups, 1, channels)), (3, 4, 0, 1, 2, 5))
    return broadcast_to(by_group, (groups, filters, *by_group.shape[2:]))


def _filter_steps(tiling: _Tiling, images: Tensor, *by_filter: Tensor | None) -> Iterator[list[Any]]:
    """A group's images at the points, and a few filters of each other tensor, so that their transforms stay in cache.

    Each thread transforms the images for itself, which is quicker than reading them from another's cache.
    """
    groups, filters = images.shape[:2]
    step = STEP_FILTERS if runs_parts() else filters
    for group in range(groups):
        at_points = tiling.images(pick(images, (group, 0)), 1)
        for start in range(0, filters, step):
            some = (group, group + 1, 1), (start, start + step, 1)
            yield [at_points, *(each and pick(each, some) for each in by_filter)]


def _winograd_by_filters(tiling: _Tiling, images: Tensor, weight: Tensor, out: Tensor, bias: Tensor | None) -> None:
    for seen, filters, results, added in _filter_steps(tiling, images, weight, out, bias):
        tiling.multiply(seen, tiling.filters(filters), added and view_reshape(added, (-1,)), _as_images(results))


def _convolve(tiling: _Tiling, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    groups, results = weight.shape[:2]
    if part := tiling.filters_in_part(images.shape[0], groups, results):
        split = _for_each_filter(images, weight), weight, _by_filter(out, groups), bias and _by_group(bias, groups)
        map_over_batch(_winograd_by_filters, (tiling,), (1, part), split)
    else:
        part = images_in_part(images.shape[0], ceil_div(min(FEWEST_TILES, 2 * results), tiling.tiles))
        map_over_batch(_winograd_by_images, (tiling,), (part,), (images, out), (tiling.filters(weight), bias))


def _winograd_backward(tiling: _Tiling, images: Tensor, grad: Tensor, out: Tensor) -> None:
    for seen, upstream, filters in _filter_steps(tiling, images, grad, out):
        total = tiling.new_total(filters)
        matmul(tiling.gradient(_as_images(upstream), 1), seen, transpose_a=True, out=total)
        tiling.filters_gradient(total, filters)


class Winograd(NamedTuple):
    onward: _Tiling
    back: _Tiling  # the input's gradient is a convolution too, by the filters turned half round
    groups: int
    cost: int  # of the result and both gradients

    @classmethod
    def plan(cls, slides: Slides, batch: int, groups: int, channels: int, filters: int) -> "Winograd | None":
        """With the cheapest tiles. None if no tile fits."""
        down, across = slides
        is_plain = all(each.stride == each.dilation == 1 and each.padding < each.taps for each in slides)
        if not (is_plain and (taps := max(down.taps, across.taps)) in (2, 3)):
            return None
        cost = functools.partial(_Tiling.cost, batch=batch, groups=groups, channels=channels, filters=filters)
        counts = list(POINTS)[: 3 if taps == 3 and min(channels, filters) >= NARROWEST else 2]
        onward = min((_Tiling.of(slides, points, False) for points in counts), key=cost)
        back = min((_Tiling.of((down.turned, across.turned), points, True) for points in counts), key=cost)
        return cls(onward, back, groups, 2 * cost(onward) + cost(back, channels=filters, filters=channels))

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        _convolve(self.onward, images, out, _by_group(dense(weight), self.groups), bias)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        _convolve(self.back, grad, out, transpose(_by_group(dense(weight), self.groups), 1, 4), bias)

    def _correlate(self, grad: Tensor, images: Tensor, out: Tensor, tiles: int = FEWEST_TILES) -> None:
        """The filters' gradient, from so many tiles at a time."""
        tiling, groups, out = self.onward, self.groups, _by_group(out, self.groups)
        total, step = tiling.new_total(out), ceil_div(tiles, tiling.tiles)
        for start in range(0, images.shape[0], step):
            upstream, seen = (slice_dim(each, 0, start, start + step) for each in (grad, images))
            left, right = tiling.gradient(upstream, groups), tiling.images(seen, groups)
            matmul(left, right, transpose_a=True, bias=total if start else None, out=total)
        tiling.filters_gradient(total, out)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        tiling, batch, by_group = self.onward, images.shape[0], _by_group(out, self.groups)
        _, filters, _, _, channels = by_group.shape
        if part := tiling.filters_in_part(batch, self.groups, filters):
            split = _for_each_filter(images, by_group), _by_filter(grad, self.groups), by_group
            map_over_batch(_winograd_backward, (tiling,), (1, part), split)
        elif parts := count_parts(batch, batch * tiling.tiles * (channels + filters) // (channels * filters)):
            sum_over_batch(Winograd._correlate, self, parts, grad, images, out)
        else:
            tiles = SUMMED_ELEMENTS // (tiling.points * images.shape[3])
            self._correlate(grad, images, out, max(tiles, 2 * FEWEST_TILES))
