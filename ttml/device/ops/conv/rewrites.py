"""Convolutions that are cheaper as some other convolution."""

import math
from typing import NamedTuple

from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.conv.method import Method
from ttml.device.ops.conv.patches import unpad
from ttml.device.ops.copies import copy_into, dense
from ttml.device.ops.creation import empty
from ttml.device.ops.indexing import flip
from ttml.device.ops.views import permute, transpose, view_reshape
from ttml.device.ops.windows import Slide, Slides, framed, interior, new_frame, windows
from ttml.device.tensor import Tensor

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

    plain: Method | None  # for the result and the weight's gradient, unless those are turned too
    turned: Method
    groups: int

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        if self.plain:
            self.plain.forward(images, out, weight, bias)
        else:
            self.turned.input_backward(dense(images), out, _turned(weight, self.groups), bias)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.turned.forward(grad, out, _turned(weight, self.groups), bias)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        if self.plain:
            self.plain.weight_backward(grad, images, out)
        else:
            total = empty((images.shape[3], *out.shape[1:3], grad.shape[3] // self.groups), FLOAT32)
            self.turned.weight_backward(dense(images), grad, total)
            copy_into(out, _turned(total, self.groups))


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
        covered = all(each.extent == each.taps * each.places for each in self.cells)
        frame = new_frame(out.shape[0], out.shape[3], self.cells, FLOAT32, None if covered else 0)
        by_cell = permute(windows(frame, self.cells), CELLS)
        sent = empty((*by_cell.shape[:3], math.prod(by_cell.shape[3:])), FLOAT32)
        self.inner.input_backward(grad, sent, self._weight(weight), None)
        copy_into(by_cell, view_reshape(sent, by_cell.shape))
        unpad(interior(frame, self.cells), bias, out=out)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        by_cell = self._by_cell(out)
        total = empty((*by_cell.shape[:3], math.prod(by_cell.shape[3:])), FLOAT32)
        self.inner.weight_backward(grad, self._images(images), total)
        copy_into(by_cell, view_reshape(total, by_cell.shape))
