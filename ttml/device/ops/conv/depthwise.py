"""Depthwise convolution: each channel has a filter of its own, so it is a kernel over shifted views, with no matmul."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.conv.method import count_parts, images_in_part, sum_over_batch
from ttml.device.ops.conv.patches import CACHED_ELEMENTS
from ttml.device.ops.copies import dense
from ttml.device.ops.creation import empty
from ttml.device.ops.views import permute, slice_dim, view_reshape
from ttml.device.ops.windows import Slide, Slides, each_tap, framed, windows
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div

MOST_TAPS = 16  # in one launch


@Kernel
def _weighted_taps(total: Block, *pairs: Block) -> Block:
    """The operands after `total` are an image and its weight, in turns."""
    terms = [image * weight for image, weight in zip(pairs[::2], pairs[1::2], strict=True)]
    return functools.reduce(operator.add, terms if total is None else [*terms, total])


def _add_up(pairs: Sequence[tuple[Tensor, Tensor]], bias: Tensor | None, out: Tensor) -> None:
    """Write the sum of the products of `pairs`, and `bias`, rounded once."""
    total = bias if bias or pairs else 0.0
    starts = range(0, max(len(pairs), 1), MOST_TAPS)
    partial = empty(out.shape, FLOAT32) if len(starts) > 1 else out
    for start in starts:
        operands = itertools.chain(*pairs[start : start + MOST_TAPS])
        total = _weighted_taps(total, *operands, out=out if start == starts[-1] else partial)


def _upstream(slide: Slide) -> Slide:
    """One tap over the results, padded so that every pixel of the images finds a result under each of its taps."""
    before = max(slide.reach - slide.padding, 0) // slide.stride
    return Slide(slide.places, 1, 1, 1, before, before + ceil_div(slide.size + slide.padding, slide.stride))


def _phases(slide: Slide) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Pixels a stride apart meet the same taps. For each first pixel: those, and their starts in `_upstream`."""
    for first in range(min(slide.stride, slide.size)):
        places = [divmod(first + slide.padding - tap * slide.dilation, slide.stride) for tap in range(slide.taps)]
        yield first, [(tap, place + _upstream(slide).padding) for tap, (place, rest) in enumerate(places) if not rest]


@Kernel
def _tap_totals(grad: Block, *seen: Block) -> list[Block]:
    return [(grad * each).sum(axis=0) for each in seen]


def _by_tap(weight: Tensor) -> Tensor:
    """[KH, KW, O]."""
    return dense(permute(view_reshape(weight, weight.shape[:3]), (1, 2, 0)))


class Depthwise(NamedTuple):
    slides: Slides
    part: int  # images in each part of `map_over_batch`

    @classmethod
    def plan(cls, slides: Slides, batch: int, channels: int) -> "Depthwise":
        return cls(slides, images_in_part(batch, CACHED_ELEMENTS // (slides[0].size * slides[1].size * channels)))

    def _seen(self, images: Tensor) -> Sequence[Tensor]:
        return each_tap(windows(framed(images, self.slides, 0), self.slides))

    def _depthwise(self, images: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
        _add_up(list(zip(self._seen(images), each_tap(filters), strict=True)), bias, out)

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        map_over_batch(Depthwise._depthwise, (self,), (self.part,), (images, out), (_by_tap(weight), bias))

    def _depthwise_backward(self, grad: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
        down, across = self.slides
        frame, weights = framed(grad, (_upstream(down), _upstream(across)), 0), each_tap(filters)
        for (top, rows), (left, columns) in itertools.product(_phases(down), _phases(across)):
            pixels = slice_dim(slice_dim(out, 1, top, None, down.stride), 2, left, None, across.stride)
            height, width = pixels.shape[1:3]
            pairs = [
                (slice_dim(slice_dim(frame, 1, y, y + height), 2, x, x + width), weights[row * across.taps + column])
                for (row, y), (column, x) in itertools.product(rows, columns)
            ]
            _add_up(pairs, bias, pixels)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        map_over_batch(Depthwise._depthwise_backward, (self,), (self.part,), (grad, out), (_by_tap(weight), bias))

    def _correlate(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        filters, *area, _ = out.shape
        seen, totals = self._seen(images), each_tap(view_reshape(permute(out, (1, 2, 3, 0)), (*area, 1, 1, 1, filters)))
        for start in range(0, len(seen), MOST_TAPS):
            _tap_totals.several(grad, *seen[start : start + MOST_TAPS], out=totals[start : start + MOST_TAPS])

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        if parts := count_parts(images.shape[0], images.shape[0] // self.part):
            sum_over_batch(Depthwise._correlate, self, parts, grad, images, out)
        else:
            self._correlate(grad, images, out)
