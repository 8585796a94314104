"""Resizing along one axis: each result is a weighted sum of a few of the source's elements, its taps."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.lower import working_float
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array, DataType
from ttml.device.ops import reductions
from ttml.device.ops.concat import unstack
from ttml.device.ops.copies import dense
from ttml.device.ops.creation import empty
from ttml.device.ops.indexing import Selection, select
from ttml.device.ops.pooling import TAPS_AT_ONCE
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import WHOLE, Pick, permute, pick
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.replayed import replayed
from ttml.device.tensor import Tensor
from ttml.device.tensor.strides import memory_order

FEWEST_CHANNELS = 8
MOST_RUNS = 16


class Taps(NamedTuple):
    places: Array  # [taps, results]
    weights: Array | None  # the same shape. None copies the one tap


class Resize(NamedTuple):
    """From `size` elements to `results`, which lie `scale` elements apart."""

    mode: str  # nearest, nearest-exact, linear, cubic or area
    size: int
    results: int
    scale: float
    align_corners: bool = False
    antialias: bool = False


def adaptive_windows(size: int, results: int) -> tuple[Array, Array]:
    """The places [taps, results] of windows that cover `size`, and which are real: a short one repeats its last."""
    edges = np.arange(results + 1) * size
    starts, stops = edges[:-1] // results, -(-edges[1:] // results)
    places = starts + np.arange((stops - starts).max())[:, None]
    return np.minimum(places, stops - 1), places < stops


def _filter(mode: str, distance: Array, antialias: bool) -> Any:
    """The triangle, or Keys's cubic. Its free parameter is Pillow's when antialiasing, and otherwise OpenCV's."""
    d, a = abs(distance), -0.5 if antialias else -0.75
    if mode == "linear":
        return np.where(d < 1, 1 - d, 0)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))


@functools.lru_cache(256)
def taps(resize: Resize) -> Taps:
    mode, size, results, scale, align_corners, antialias = resize
    if mode.startswith("nearest"):  # in float32, as PyTorch has it, since a rounding here picks another pixel
        centres = (np.arange(results, dtype=np.float32) + 0.5 * (mode != "nearest")) * np.float32(scale)
        return Taps(np.minimum(centres.astype(np.int32), size - 1)[None], None)
    if mode == "area":
        places, real = adaptive_windows(size, results)
        return Taps(places, real / real.sum(0))
    scale = (size - 1) / max(results - 1, 1) * (results > 1) if align_corners else scale
    centres = np.arange(results) * scale + (0 if align_corners and not antialias else (scale - 1) / 2)
    stretch = max(scale, 1) if antialias else 1
    reach = (1 if mode == "linear" else 2) * stretch
    places = np.floor(centres - reach).astype(np.int32) + np.arange(1, math.ceil(2 * reach) + 1)[:, None]
    weights = _filter(mode, (places - centres) / stretch, antialias)
    if antialias:
        weights = weights * (places >= 0) * (places < size)
    return Taps(np.clip(places, 0, size - 1), weights / weights.sum(0))


@functools.lru_cache(256)
def transposed_taps(resize: Resize) -> Taps:
    """The gradient gathers too: each element's taps are the results that read it."""
    places, weights = taps(resize)
    weights = np.ones(places.shape) if weights is None else weights
    readers = np.broadcast_to(np.arange(resize.results), places.shape)
    pairs, which = np.unique((places.astype(np.int64) * resize.results + readers)[weights != 0], return_inverse=True)
    sources, readers = np.divmod(pairs, resize.results)
    ranks = np.arange(len(pairs)) - np.searchsorted(sources, sources)
    back_places, back_weights = (np.zeros((ranks.max() + 1, resize.size), kind) for kind in (np.int32, np.float64))
    back_places[ranks, sources], back_weights[ranks, sources] = readers, np.bincount(which, weights[weights != 0])
    return Taps(back_places, back_weights)


@Kernel
def _resample(*terms: Block) -> Block:
    """Taps, then their weights. A tap of no weight may be anything."""
    half = len(terms) // 2
    products = [np.where(w == 0, 0, tap * w) for tap, w in zip(terms[:half], terms[half:], strict=True)]
    return sum(products[1:], products[0])


def weighted_sum(terms: Tensor, weights: Tensor) -> Tensor:
    """Over the first axis, which is short."""
    return _resample(*unstack(terms, 0), *unstack(weights, 0))


class _Run(NamedTuple):
    """Evenly spaced results with the same weights, whose taps are evenly spaced too. Each is a slice."""

    results: Pick
    taps: list[Pick]
    weights: list[float]


def _runs(table: Taps, period: int, step: int) -> list[_Run] | None:
    """Of results a `period` apart, whose taps are a `step` apart. None if there are too many to launch one by one."""
    if table.weights is None or len(table.places) > TAPS_AT_ONCE or period > MOST_RUNS:
        return None
    runs: list[_Run] = []
    for first in range(period):
        places, weights = table.places[:, first::period], table.weights[:, first::period].astype(working_float())
        breaks = ((np.diff(weights) != 0) | ((np.diff(places) != step) & (weights[:, 1:] != 0))).any(0)
        if len(runs) + breaks.sum() >= MOST_RUNS:
            return None
        for start, stop in itertools.pairwise([0, *(breaks.nonzero()[0] + 1).tolist(), places.shape[1]]):
            used, reach = weights[:, start] != 0, (stop - start - 1) * step + 1
            reads: list[Pick] = [(place, place + reach, step) for place in places[used, start].tolist()]
            results = first + start * period, first + stop * period, period
            runs.append(_Run(results, reads, weights[used, start].tolist()))
    return runs


def _along(x: Tensor, axis: int, resize: Resize, backward: bool, dtype: DataType) -> Tensor:
    """Of a dense tensor."""
    table = (transposed_taps if backward else taps)(resize)
    count, before = table.places.shape[1], [WHOLE] * axis
    common = math.gcd(count, x.shape[axis])
    if axis < len(x.shape) - 1 and (runs := _runs(table, count // common, x.shape[axis] // common)):
        out = empty((*x.shape[:axis], count, *x.shape[axis + 1 :]), dtype)
        for results, reads, weights in runs:
            terms = [*(pick(x, (*before, each)) for each in reads), *weights] or [0.0, 0.0]
            _resample(*terms, out=pick(out, (*before, results)))
        return out
    places = from_numpy(table.places.astype(np.int32))
    seen = select(x, Selection((axis,), [places]))
    if table.weights is None:
        return unstack(seen, axis)[0]
    by_tap = from_numpy(table.weights.reshape(*places.shape, *[1] * (len(x.shape) - 1 - axis)), dtype=FLOAT32)
    if places.shape[0] <= TAPS_AT_ONCE:
        return _resample(*unstack(seen, axis), *unstack(by_tap, 0), dtype=dtype)
    return reductions.sum(_resample(seen, by_tap, dtype=FLOAT32), axis, dtype=dtype)


@replayed
def resample(x: Tensor, resizes: tuple[Resize, ...], backward: bool) -> Tensor:
    """Resize the last axes one at a time, or go `backward` from their results. Only the last step is rounded.

    Channels become last in memory if there are enough for a vector, and otherwise the result lies as `x` does.
    """
    rank, dtype, order = len(x.shape), x.dtype, memory_order(x.spec.strides)
    if (channels := rank - len(resizes) - 1) >= 0 and x.shape[channels] >= FEWEST_CHANNELS:
        order = (*range(channels), *range(channels + 1, rank), channels)
    changes = list(enumerate(resizes, rank - len(resizes)))[::-1]
    changes = [(axis, each) for axis, each in changes if each.size != each.results or each.scale != 1] or changes[:1]
    x = dense(permute(x, order))
    for axis, resize in changes[:: -1 if backward else 1]:
        is_last = axis == changes[0 if backward else -1][0]
        x = _along(x, order.index(axis), resize, backward, dtype if is_last else FLOAT32)
    return permute(x, [order.index(each) for each in range(rank)])
