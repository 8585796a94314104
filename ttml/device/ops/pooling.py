"""Max and average pooling, as passes over [N, C, H, W]. Channels run along the tiles, so results are channels-last."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, INT32, UINT8, Array
from ttml.device.ops.copies import dense
from ttml.device.ops.creation import empty, full
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.scatters import gather_backward, take
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import broadcast_to, permute, view_reshape
from ttml.device.ops.windows import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Slide,
    Slides,
    each_tap,
    framed,
    overlap_add,
    slide,
    windows,
)
from ttml.device.runtime.kernel import ELEMENT, Index, Kernel
from ttml.device.runtime.replayed import replayed
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes

TAPS_AT_ONCE = 9  # a larger window takes several programs, each carrying on from the last


class Pass(NamedTuple):
    images: Sizes
    slides: Slides

    @property
    def results(self) -> Sizes:
        return *self.images[:2], self.slides[0].places, self.slides[1].places


@dataclass(frozen=True, eq=False)
class Pool:
    """From one shape to another. A signal is an image of height one, and a volume takes its planes, then its depth."""

    before: Sizes
    passes: Sequence[Pass]
    after: Sizes
    places: Array | None = None  # the pixels of each window in turn, which are gathered first if windows are uneven
    area: int = 0  # how many pixels they are chosen from


def plan_pool(
    op: str, x: Spec, taps: Sizes, strides: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool = False
) -> Pool:
    """Over as many of the last axes as there are numbers in each setting."""
    require_floats(op, input=x)
    if any(2 * pad > size for pad, size in zip(padding, taps, strict=True)):
        raise ValueError(f"{op}: padding {padding} must be at most half of kernel_size {taps}")
    leading, sizes = x.shape[: -len(taps)], x.shape[-len(taps) :]
    slides = [
        slide(op, size, count, stride, gap, (pad, pad), ceil_mode)
        for size, count, stride, gap, pad in zip(sizes, taps, strides, dilation, padding, strict=True)
    ]

    def over(batch: Sizes, down: Slide, across: Slide) -> Pass:
        return Pass((1, *batch, down.size, across.size)[-4:], (down, across))

    if len(slides) == 3:
        planes = over((math.prod(leading) * sizes[0],), *slides[1:])
        passes = [planes, over(leading, slides[0], _still(math.prod(planes.results[2:])))]
    else:
        passes = [over(leading, *[_still(1), *slides][-2:])]
    return Pool(x.shape, passes, (*leading, *(each.places for each in slides)))


def _still(size: int) -> Slide:
    return Slide(size, 1, 1, 1, 0, size)


def plan_uneven_pool(op: str, x: Spec, by_axis: Sequence[Array]) -> Pool:
    """Each of the last axes has the places [taps, results] of its windows."""
    axes = len(by_axis)
    area = math.prod(x.shape[-axes:])
    numbers = np.arange(area, dtype=np.int32).reshape(x.shape[-axes:])
    for axis, each in enumerate(by_axis):
        numbers = numbers.take(each.T, 2 * axis)
    places = numbers.transpose(*range(0, 2 * axes, 2), *range(1, 2 * axes, 2))
    taps, leading = (math.prod(places.shape[axes:]),), x.shape[:-axes]
    pool = plan_pool(op, make_spec((*leading, places.size), x.dtype), taps, taps, (0,), (1,))
    return replace(pool, before=x.shape, after=(*leading, *places.shape[:axes]), places=places.ravel(), area=area)


def _shaped(x: Tensor, shape: Sizes) -> Tensor:
    return x if x.shape == shape else view_reshape(x, shape)


def _gathering(pool: Pool) -> tuple[Sizes, Tensor]:
    """The shape of the input with its pixels in one row, and the index that lays its windows side by side."""
    images = pool.passes[0].images
    return (*images[:3], pool.area), broadcast_to(from_numpy(pool.places), images)


def _as_images(x: Tensor, pool: Pool) -> Tensor:
    if pool.places is None:
        return x
    rows, index = _gathering(pool)
    return take(view_reshape(x, rows), -1, index)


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


def _maxima(x: Tensor, slides: Slides, track: bool) -> tuple[Tensor, Tensor | None]:
    """The maxima, and if `track`, the tap that gave each one, for the backward pass."""
    dtypes = (x.dtype, UINT8 if slides[0].taps * slides[1].taps <= 256 else INT32)[: 1 + track]
    state: list[Any] = [None, _first_on_image(slides) if track else None]
    for first, taps in _taps(x, slides, -np.inf):
        out = tuple([empty(taps[0].shape, dtype) for dtype in dtypes])
        state[: len(out)] = _max_pool2d.several(*state, first, *taps, track=track, out=out)
    return permute(out[0], CHANNELS_FIRST), state[1]


@replayed
def max_pool(x: Tensor, pool: Pool, track: bool) -> list[Any]:
    """The maxima, and then each pass's winners, which are None unless `track`."""
    x, winners = _as_images(x, pool), []
    for images, slides in pool.passes:
        x, won = _maxima(_shaped(x, images), slides, track)
        winners.append(won)
    return [_shaped(x, pool.after), *winners]


@Kernel
def _max_pool2d_backward(total: Block, tap: Block, winner: Block, grad: Block) -> Block:
    sent = np.where(tap == winner, grad, 0)
    return sent if total is None else total + sent


@replayed
def max_pool_backward(grad: Tensor, pool: Pool, *winners: Tensor) -> Tensor:
    for each, won in zip(pool.passes[::-1], winners[::-1], strict=True):
        taps = _tap_numbers(ELEMENT, shape=(each.slides[0].taps, each.slides[1].taps, 1, 1, 1, 1), dtype=INT32)
        grad = _send_to_pixels(_max_pool2d_backward, taps, (won,), _shaped(grad, each.results), each.slides)
    if pool.places is not None:
        rows, index = _gathering(pool)
        grad = gather_backward(grad, -1, index, rows)
    return _shaped(grad, pool.before)


@Kernel
def _at_winners(found: Block, winner: Block, first: Block, *taps: Block) -> Block:
    for number, tap in enumerate(taps):
        found = np.where(winner == first + number, tap, 0 if found is None else found)
    return found


def at_winners(x: Tensor, pool: Pool, *winners: Tensor) -> Tensor:
    """In each window, the element of `x` under the tap that won: the transpose of `max_pool_backward`."""
    x = _as_images(x, pool)
    for (images, slides), won in zip(pool.passes, winners, strict=True):
        found = None
        for first, taps in _taps(_shaped(x, images), slides, 0):
            found = out = _at_winners(found, won, first, *taps, out=empty(taps[0].shape, x.dtype))
        x = permute(out, CHANNELS_FIRST)
    return _shaped(x, pool.after)


@Kernel
def _window_areas(row: Block, column: Block, *, slides: Slides, with_padding: bool) -> Block:
    area = 1
    for place, each in zip((row, column), slides, strict=True):
        start, margin = place * each.stride - each.padding, each.padding * with_padding
        area = area * (np.minimum(start + each.taps, each.size + margin) - np.maximum(start, -margin))
    return area


def _divisor(pool: Pool, each: Pass, with_padding: bool, override: float | None) -> Tensor:
    """The pixels in each window, [OH, OW, 1]. What `ceil_mode` hangs over the padding never counts."""
    if override is not None:
        return full((), override if each is pool.passes[-1] else 1, FLOAT32)
    shape = (*each.results[2:], 1)
    return _window_areas(Index(0), Index(1), slides=each.slides, with_padding=with_padding, shape=shape, dtype=FLOAT32)


@Kernel
def _avg_pool2d(total: Block, divisor: Block, *taps: Block) -> Block:
    total = sum(taps[1:], taps[0] if total is None else total + taps[0])
    return total if divisor is None else total / divisor


def _means(x: Tensor, slides: Slides, divisor: Tensor) -> Tensor:
    total = None
    for first, taps in _taps(x, slides, 0):
        last = first + len(taps) == slides[0].taps * slides[1].taps
        out = empty(taps[0].shape, x.dtype if last else FLOAT32)
        total = _avg_pool2d(total, divisor if last else None, *taps, out=out)
    return permute(out, CHANNELS_FIRST)


@replayed
def avg_pool(x: Tensor, pool: Pool, with_padding: bool, override: float | None) -> Tensor:
    """The sum of each window over its area, or else over `override`."""
    for each in pool.passes:
        x = _means(_shaped(x, each.images), each.slides, _divisor(pool, each, with_padding, override))
    return _shaped(x, pool.after)


@Kernel
def _avg_pool2d_backward(total: Block, divisor: Block, grad: Block) -> Block:
    return grad / divisor if total is None else total + grad / divisor


@replayed
def avg_pool_backward(grad: Tensor, pool: Pool, with_padding: bool, override: float | None) -> Tensor:
    for each in reversed(pool.passes):
        down, across = each.slides
        shape = (down.taps, across.taps, 1, down.places, across.places, 1)
        by_tap = broadcast_to(_divisor(pool, each, with_padding, override), shape)
        grad = _send_to_pixels(_avg_pool2d_backward, by_tap, (), _shaped(grad, each.results), each.slides)
    return _shaped(grad, pool.before)
