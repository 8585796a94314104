"""Convolutions that are cheaper as some other convolution."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.conv.method import Method
from ttml.device.ops.conv.patches import unpad
from ttml.device.ops.copies import copy_into, dense
from ttml.device.ops.creation import empty, full
from ttml.device.ops.indexing import flip
from ttml.device.ops.views import WHOLE, Pick, diagonal, permute, pick, transpose, view_reshape
from ttml.device.ops.windows import Slide, Slides, framed, windows
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div

CELLS = (2, 3, 4, 0, 1, 5)  # windows as [N, OH, OW, KH, KW, C]


def _turned(weight: Tensor, groups: int) -> Tensor:
    """The filters turned half round, and going from the results' channels to the images'."""
    filters, *area, channels = weight.shape
    by_group = view_reshape(weight, (groups, filters // groups, *area, channels))
    return view_reshape(flip(transpose(by_group, 1, 4), (2, 3)), (groups * channels, *area, filters // groups))


class Turned(NamedTuple):
    """With no stride, the input's gradient is a convolution by the turned filters, and the other way round.

    Its patches are those of the results, and so are small where there are few filters.
    """

    inner: Method
    groups: int

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inner.input_backward(dense(images), out, _turned(weight, self.groups), bias)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        result = out if out.spec.is_dense else empty(out.shape, out.dtype)
        self.inner.forward(grad, result, _turned(weight, self.groups), bias)
        if result is not out:
            copy_into(out, result)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        total = empty((images.shape[3], *out.shape[1:3], grad.shape[3] // self.groups), FLOAT32)
        self.inner.weight_backward(dense(images), grad, total)
        copy_into(out, _turned(total, self.groups))


def _pixels_of_cells(cells: Slide) -> Iterator[tuple[Pick, Pick, int]]:
    """For each place in a cell: the pixels that lie there, their cells, and that place."""
    for first in range(cells.stride):
        cell, place = divmod(first + cells.padding, cells.stride)
        if (count := min(ceil_div(cells.size - first, cells.stride), cells.places - cell)) > 0:
            yield (first, first + count * cells.stride, cells.stride), (cell, cell + count, 1), place


class SpaceToDepth(NamedTuple):
    """A window two strides wide is a 2x2 window with no stride, once each stride's pixels are taken as channels."""

    cells: Slides
    inner: Method

    @staticmethod
    def slides(outer: Slides) -> tuple[Slides, Slides] | None:
        """Those of the cells, and those of the window over the cells. None for any other window."""
        if any((each.taps, each.dilation) != (2 * each.stride, 1) for each in outer):
            return None
        down, across = (each._replace(taps=each.stride, places=each.places + 1) for each in outer)
        return (down, across), (
            Slide(down.places, 2, 1, 1, 0, outer[0].places),
            Slide(across.places, 2, 1, 1, 0, outer[1].places),
        )

    def _images(self, images: Tensor) -> Tensor:
        by_cell = dense(permute(windows(framed(images, self.cells, 0), self.cells), CELLS))
        return view_reshape(by_cell, (*by_cell.shape[:3], -1))

    def _by_cell(self, weight: Tensor) -> Tensor:
        """The view [O, 2, 2, stride, stride, C]."""
        (down, across), (filters, _, _, channels) = self.cells, weight.shape
        return transpose(view_reshape(weight, (filters, 2, down.taps, 2, across.taps, channels)), 2, 3)

    def _weight(self, weight: Tensor) -> Tensor:
        return view_reshape(dense(self._by_cell(weight)), (weight.shape[0], 2, 2, -1))

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inner.forward(self._images(images), out, self._weight(weight), bias)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        (down, across), (batch, *_, channels) = self.cells, out.shape
        sent = empty((batch, down.places, across.places, down.taps, across.taps, channels), FLOAT32)
        self.inner.input_backward(grad, view_reshape(sent, (*sent.shape[:3], -1)), self._weight(weight), None)
        if any(each.extent > each.taps * each.places for each in self.cells):  # no window reaches the last pixels
            copy_into(out, bias or 0.0)
        for (rows, cells_down, y), (columns, cells_across, x) in itertools.product(*map(_pixels_of_cells, self.cells)):
            source = pick(sent, (WHOLE, cells_down, cells_across, y, x))
            unpad(source, bias, out=pick(out, (WHOLE, rows, columns)))

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        by_cell = self._by_cell(out)
        total = empty((*by_cell.shape[:3], math.prod(by_cell.shape[3:])), FLOAT32)
        self.inner.weight_backward(grad, self._images(images), total)
        copy_into(by_cell, view_reshape(total, by_cell.shape))


class JoinedGroups(NamedTuple):
    """Groups too narrow for a vector are convolved several as one, by filters that are zero between them."""

    joined: int  # groups in each
    groups: int  # that are left
    inner: Method

    def _own(self, wide: Tensor) -> Tensor:
        """What each filter has for its own group, as the view [groups, O, KH, KW, C, joined]."""
        shape = self.groups, self.joined, -1, *wide.shape[1:3], self.joined, wide.shape[3] // self.joined
        return diagonal(view_reshape(wide, shape), 0, 1, 5)

    def _like_own(self, weight: Tensor) -> Tensor:
        return permute(view_reshape(weight, (self.groups, self.joined, -1, *weight.shape[1:])), (0, 2, 3, 4, 5, 1))

    def _weight(self, weight: Tensor) -> Tensor:
        wide = full((*weight.shape[:3], weight.shape[3] * self.joined), 0, weight.dtype)
        copy_into(self._own(wide), self._like_own(weight))
        return wide

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inner.forward(images, out, self._weight(weight), bias)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inner.input_backward(grad, out, self._weight(weight), bias)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        wide = empty((*out.shape[:3], out.shape[3] * self.joined), FLOAT32)
        self.inner.weight_backward(grad, images, wide)
        copy_into(self._like_own(out), self._own(wide))
