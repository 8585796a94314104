"""Depthwise convolution: each channel has a filter of its own, so it is a kernel over shifted views, with no matmul.

Images are [N, H, W, C], and filters [KH, KW, C].
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.creation import empty
from ttml.device.ops.views import slice_dim, view_reshape
from ttml.device.ops.windows import Slide, Slides, each_tap, framed, windows
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div

FEWEST_CHANNELS = 8  # they are the kernels' rows, and fewer would leave most of a vector empty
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


def forward(slides: Slides, images: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    seen = each_tap(windows(framed(images, slides, 0), slides))
    _add_up(list(zip(seen, each_tap(filters), strict=True)), bias, out)


def _upstream(slide: Slide) -> Slide:
    """One tap over the results, padded so that every pixel of the images finds a result under each of its taps."""
    before = max((slide.taps - 1) * slide.dilation - slide.padding, 0) // slide.stride
    return Slide(slide.places, 1, 1, 1, before, before + ceil_div(slide.size + slide.padding, slide.stride))


def _phases(slide: Slide) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Pixels a stride apart meet the same taps. For each first pixel: those, and their starts in `_upstream`."""
    for first in range(min(slide.stride, slide.size)):
        places = [divmod(first + slide.padding - tap * slide.dilation, slide.stride) for tap in range(slide.taps)]
        yield first, [(tap, place + _upstream(slide).padding) for tap, (place, rest) in enumerate(places) if not rest]


def input_backward(slides: Slides, grad: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    down, across = slides
    frame, weights = framed(grad, (_upstream(down), _upstream(across)), 0), each_tap(filters)
    for (top, rows), (left, columns) in itertools.product(_phases(down), _phases(across)):
        pixels = slice_dim(slice_dim(out, 1, top, None, down.stride), 2, left, None, across.stride)
        height, width = pixels.shape[1:3]
        pairs = [
            (slice_dim(slice_dim(frame, 1, y, y + height), 2, x, x + width), weights[row * across.taps + column])
            for (row, y), (column, x) in itertools.product(rows, columns)
        ]
        _add_up(pairs, bias, pixels)


@Kernel
def _tap_totals(grad: Block, *seen: Block) -> list[Block]:
    return [(grad * each).sum(axis=0) for each in seen]


def weight_backward(slides: Slides, grad: Tensor, images: Tensor, out: Tensor) -> None:
    seen = each_tap(windows(framed(images, slides, 0), slides))
    totals = each_tap(view_reshape(out, (*out.shape[:2], 1, 1, 1, out.shape[2])))
    for start in range(0, len(seen), MOST_TAPS):
        _tap_totals.several(grad, *seen[start : start + MOST_TAPS], out=totals[start : start + MOST_TAPS])
