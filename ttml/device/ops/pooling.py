"""Max and average pooling of [N, C, H, W]. Channels run along the tiles, so the results are channels-last views."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, INT32, UINT8
from ttml.device.ops.copies import dense
from ttml.device.ops.creation import empty
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.views import broadcast_to, permute
from ttml.device.ops.windows import CHANNELS_FIRST, CHANNELS_LAST, Slides, each_tap, framed, overlap_add, slide, windows
from ttml.device.runtime.kernel import ELEMENT, Index, Kernel
from ttml.device.runtime.replayed import replayed
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

TAPS_AT_ONCE = 9  # a larger window takes several programs, each carrying on from the last


class Pooling(NamedTuple):
    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    ceil_mode: bool


@planner
def plan_pool(op: str, x: Spec, pooling: Pooling) -> Slides:
    require_floats(op, input=x)
    if any(2 * pad > taps for pad, taps in zip(pooling.padding, pooling.kernel_size, strict=True)):
        raise ValueError(f"{op}: padding {pooling.padding} must be at most half of kernel_size {pooling.kernel_size}")
    down, across = (
        slide(op, size, taps, stride, dilation, (pad, pad), pooling.ceil_mode)
        for size, taps, stride, pad, dilation in zip(x.shape[2:], *pooling[:4], strict=True)
    )
    return down, across


def _taps(x: Tensor, slides: Slides, fill: float) -> Iterator[tuple[int, Sequence[Tensor]]]:
    """What each tap sees, as [N, OH, OW, C], in batches that come with the number of their first tap."""
    seen = each_tap(windows(framed(permute(x, CHANNELS_LAST), slides, fill), slides))
    for first in range(0, len(seen), TAPS_AT_ONCE):
        yield first, seen[first : first + TAPS_AT_ONCE]


def _send_to_pixels(kernel: Kernel, by_tap: Tensor, others: Sequence[Tensor], grad: Tensor, slides: Slides) -> Tensor:
    grad = dense(permute(grad, CHANNELS_LAST))
    images = (grad.shape[0], slides[0].size, slides[1].size, grad.shape[3])
    return permute(overlap_add(kernel, by_tap, (*others, grad), images, slides), CHANNELS_FIRST)


@Kernel
def _tap_numbers(element: Block) -> Block:
    return element


@Kernel
def _first_taps(row: Block, column: Block, *, slides: Slides) -> Block:
    down, across = (
        (np.maximum(each.padding - place * each.stride, 0) + each.dilation - 1) // each.dilation
        for place, each in zip((row, column), slides, strict=True)
    )
    return down * slides[1].taps + across


def _first_on_image(slides: Slides) -> Tensor | int:
    """The first tap of each window that is not on the padding, [OH, OW, 1]. It wins if all the pixels are -inf."""
    if not (slides[0].padding or slides[1].padding):
        return 0
    return _first_taps(Index(0), Index(1), slides=slides, shape=(slides[0].places, slides[1].places, 1), dtype=INT32)


@Kernel
def _max_pool2d(best: Block, winner: Block, first: Block, *taps: Block, track: bool) -> Block:
    for number, tap in enumerate(taps):
        if track and best is not None:  # the first of equal values wins, and any NaN
            winner = np.where((tap > best) | np.isnan(tap), first + number, winner)
        best = tap if best is None else np.maximum(best, tap)
    return (best, winner) if track else best


@replayed
def max_pool2d(x: Tensor, slides: Slides, track: bool) -> tuple[Tensor, Tensor | None]:
    """The maxima, and if `track`, the tap that gave each one, for the backward pass."""
    dtypes = (x.dtype, UINT8 if slides[0].taps * slides[1].taps <= 256 else INT32)[: 1 + track]
    state: list[Any] = [None, _first_on_image(slides) if track else None]
    for first, taps in _taps(x, slides, -np.inf):
        out = tuple([empty(taps[0].shape, dtype) for dtype in dtypes])
        state[: len(out)] = _max_pool2d.several(*state, first, *taps, track=track, out=out)
    return permute(out[0], CHANNELS_FIRST), state[1]


@Kernel
def _max_pool2d_backward(total: Block, tap: Block, winner: Block, grad: Block) -> Block:
    sent = np.where(tap == winner, grad, 0)
    return sent if total is None else total + sent


@replayed
def max_pool2d_backward(grad: Tensor, winners: Tensor, slides: Slides) -> Tensor:
    taps = _tap_numbers(ELEMENT, shape=(slides[0].taps, slides[1].taps, 1, 1, 1, 1), dtype=INT32)
    return _send_to_pixels(_max_pool2d_backward, taps, (winners,), grad, slides)


@Kernel
def _at_winners(found: Block, winner: Block, first: Block, *taps: Block) -> Block:
    for number, tap in enumerate(taps):
        found = np.where(winner == first + number, tap, 0 if found is None else found)
    return found


def at_winners(x: Tensor, winners: Tensor, slides: Slides) -> Tensor:
    """In each window, the element of `x` under the tap that won: the transpose of `max_pool2d_backward`."""
    found = None
    for first, taps in _taps(x, slides, 0):
        found = out = _at_winners(found, winners, first, *taps, out=empty(taps[0].shape, x.dtype))
    return permute(out, CHANNELS_FIRST)


@Kernel
def _window_areas(row: Block, column: Block, *, slides: Slides, with_padding: bool) -> Block:
    area = 1
    for place, each in zip((row, column), slides, strict=True):
        start, margin = place * each.stride - each.padding, each.padding * with_padding
        area = area * (np.minimum(start + each.taps, each.size + margin) - np.maximum(start, -margin))
    return area


def window_areas(slides: Slides, with_padding: bool) -> Tensor:
    """The pixels in each window, [OH, OW, 1]. What `ceil_mode` hangs over the padding never counts."""
    shape = (slides[0].places, slides[1].places, 1)
    return _window_areas(Index(0), Index(1), slides=slides, with_padding=with_padding, shape=shape, dtype=FLOAT32)


@Kernel
def _avg_pool2d(total: Block, divisor: Block, *taps: Block) -> Block:
    total = sum(taps[1:], taps[0] if total is None else total + taps[0])
    return total if divisor is None else total / divisor


@replayed
def avg_pool2d(x: Tensor, slides: Slides, divisor: Tensor) -> Tensor:
    total = None
    for first, taps in _taps(x, slides, 0):
        last = first + len(taps) == slides[0].taps * slides[1].taps
        out = empty(taps[0].shape, x.dtype if last else FLOAT32)
        total = _avg_pool2d(total, divisor if last else None, *taps, out=out)
    return permute(out, CHANNELS_FIRST)


@Kernel
def _avg_pool2d_backward(total: Block, divisor: Block, grad: Block) -> Block:
    return grad / divisor if total is None else total + grad / divisor


@replayed
def avg_pool2d_backward(grad: Tensor, divisor: Tensor, slides: Slides) -> Tensor:
    by_tap = broadcast_to(divisor, (slides[0].taps, slides[1].taps, 1, slides[0].places, slides[1].places, 1))
    return _send_to_pixels(_avg_pool2d_backward, by_tap, (), grad, slides)
