"""A window sliding over images, as strided views. Convolution and the pools are built on it.

Images here are [N, H, W, C], as on the card. A frame is a batch of images with their padding in place, and a tap is
one position in the window.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import full
from ttml.device.ops.views import permute, view_reshape
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes

Pair = int | Sequence[int]
_ONLY_INT = frozenset([int])
CHANNELS_FIRST = (0, 3, 1, 2)
CHANNELS_LAST = (0, 2, 3, 1)


class Slide(NamedTuple):
    """How a window moves along one axis of `size` pixels."""

    size: int
    taps: int
    stride: int
    dilation: int
    padding: int  # before the first pixel
    places: int  # that the window stops at

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.taps - 1) * self.dilation

    @property
    def extent(self) -> int:
        """The frame's size."""
        return max(self.padding + self.size, (self.places - 1) * self.stride + self.reach + 1)

    @property
    def turned(self) -> "Slide":
        """With no stride: how the window, turned round, moves over the results to give the pixels' gradient."""
        return self._replace(size=self.places, places=self.size, padding=self.reach - self.padding)

    @property
    def disjoint_runs(self) -> list[range]:
        """The taps, in runs within which no two windows touch the same pixel."""
        length = self.taps if self.places == 1 else self.stride // math.gcd(self.stride, self.dilation)
        return [range(start, min(start + length, self.taps)) for start in range(0, self.taps, length)]


Slides = tuple[Slide, Slide]  # down, then across


def _is_whole(number: Any) -> bool:
    try:
        operator.index(number)
    except TypeError:
        return False
    return True


def by_axis(op: str, name: str, value: Any, axes: int, least: int = 1) -> Sizes:
    """A setting for each of some axes, given as one number or as one for each."""
    if type(value) is int and value >= least:
        return (value,) * axes
    if type(value) is tuple and len(value) == axes and _ONLY_INT.issuperset(map(type, value)) and min(value) >= least:
        return value
    values = list(value) if isinstance(value, Sequence) else [value]
    if len(values) not in (1, axes) or not all(_is_whole(n) and int(n) >= least for n in values):
        count = "one whole number" if axes == 1 else f"one or {('two', 'three')[axes > 2]} whole numbers"
        raise ValueError(f"{op}: {name} is {value!r}; give {count} of {least} or more")
    return tuple(map(int, values)) * (axes // len(values))


def pair(op: str, name: str, value: Pair, least: int = 1) -> Sizes:
    """A setting for the height and the width."""
    return by_axis(op, name, value, 2, least)


def slide(op: str, size: int, taps: int, stride: int, dilation: int, padding: Sizes, ceil_mode: bool = False) -> Slide:
    """`padding` is (before, after). With `ceil_mode` a last window may hang over it, if it starts on the image."""
    span = (taps - 1) * dilation + 1
    room = size + sum(padding) - span
    places = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
    if ceil_mode and (places - 1) * stride >= size + padding[0]:
        places -= 1
    if places < 1 or not size:
        raise ValueError(
            f"{op}: a window of {span} does not fit {size} pixels with padding {padding[0]}; shrink it or pad more"
        )
    return Slide(size, taps, stride, dilation, padding[0], places)


def part(tensor: Tensor, plan: tuple[Spec, int]) -> Tensor:
    """The view that a planner has described by a spec and the bytes to skip."""
    return Tensor(plan[0], tensor.buffer, tensor.offset + plan[1])


@planner
def _interior(frame: Spec, slides: Slides) -> tuple[Spec, int]:
    down, across = slides
    skip = down.padding * frame.byte_strides[1] + across.padding * frame.byte_strides[2]
    return frame.view((frame.shape[0], down.size, across.size, frame.shape[3]), frame.strides), skip


def interior(frame: Tensor, slides: Slides) -> Tensor:
    """The images in a frame."""
    return part(frame, _interior(frame.spec, slides))


@planner
def _windows(frame: Spec, slides: Slides, rows: range, columns: range) -> tuple[Spec, int]:
    (down, across), (batch, height, width, channels) = slides, frame.shape
    if (height, width) != (down.extent, across.extent):
        raise ValueError(f"windows: a frame of shape {frame.shape} does not hold {slides}")
    image, row, column, channel = frame.strides
    taps = row * down.dilation, column * across.dilation
    shape = (len(rows), len(columns), batch, down.places, across.places, channels)
    skip = (rows.start * taps[0] + columns.start * taps[1]) * frame.storage.itemsize
    return frame.view(shape, (*taps, image, row * down.stride, column * across.stride, channel)), skip


def windows(frame: Tensor, slides: Slides) -> Tensor:
    """What each tap sees, as the view [KH, KW, N, OH, OW, C]."""
    return part(frame, _windows(frame.spec, slides, range(slides[0].taps), range(slides[1].taps)))


@planner
def _each_tap(spec: Spec) -> tuple[Spec, list[int]]:
    (rows, columns, *rest), (down, across) = spec.shape, spec.byte_strides[:2]
    skips = [row * down + column * across for row in range(rows) for column in range(columns)]
    return spec.view(tuple(rest), spec.strides[2:]), skips


def each_tap(by_tap: Tensor) -> tuple[Tensor, ...]:
    """A view for each index of the first two axes, row by row."""
    (spec, skips), buffer, offset = _each_tap(by_tap.spec), by_tap.buffer, by_tap.offset
    return tuple([Tensor(spec, buffer, offset + skip) for skip in skips])


def largest_part(batch: int, most: int) -> int:
    """The most images, up to `most`, that divide the batch."""
    return next(count for count in range(max(min(most, batch), 1), 0, -1) if not batch % count)


def new_frame(
    batch: int, channels: int, slides: Slides, dtype: DataType, fill: float | None, planar: bool = False
) -> Tensor:
    shape = (batch, slides[0].extent, slides[1].extent, channels)
    frame = allocate(make_spec(shape, dtype, order=CHANNELS_FIRST if planar else None))
    return frame if fill is None else copy_into(frame, full((), fill, dtype), "pad")


@functools.lru_cache(256)
def _is_padded(slides: Slides) -> bool:
    return any(each.extent != each.size for each in slides)


def framed(images: Tensor, slides: Slides, fill: float, planar: bool = False) -> Tensor:
    """`images` with `fill` around them. The host holds channels innermost, or if `planar`, each as a plane.

    Two batch axes become one.
    """
    padded, shape = _is_padded(slides), images.shape
    if len(shape) == 4 and not padded and (permute(images, CHANNELS_FIRST) if planar else images).spec.is_dense:
        return images
    frame = new_frame(math.prod(shape[:-3]), shape[-1], slides, images.dtype, fill if padded else None, planar)
    copy_into(view_reshape(interior(frame, slides), shape), images, "halo")
    return frame


@planner
def _tap_range(spec: Spec, rows: range, columns: range) -> tuple[Spec, int]:
    skip = rows.start * spec.byte_strides[0] + columns.start * spec.byte_strides[1]
    return spec.view((len(rows), len(columns), *spec.shape[2:]), spec.strides), skip


@functools.lru_cache(256)
def _runs(slides: Slides) -> tuple[list[tuple[range, ...]], bool]:
    """The boxes of taps within which no windows overlap, and whether one such box covers the whole frame."""
    runs = list(itertools.product(*(each.disjoint_runs for each in slides)))
    return runs, len(runs) == 1 and all(each.taps * each.places == each.extent for each in slides)


def overlap_add(
    kernel: Kernel, by_tap: Tensor, others: Sequence[Any], images: Sizes, slides: Slides, planar: bool = False
) -> Tensor:
    """The gradient of `windows(framed(...))`: each pixel of `images` gets the sum of what its taps send it.

    `kernel(total, by_tap, *others)` adds what is sent to `total`, which is None where windows do not overlap. `by_tap`
    starts with [KH, KW]. The result is float32 if anything was added up, and otherwise as the last operand.
    """
    runs, covered = _runs(slides)
    overlap = len(runs) > 1
    dtype = FLOAT32 if overlap else (by_tap, *others)[-1].dtype
    frame = new_frame(images[0], images[3], slides, dtype, None if covered else 0, planar)
    for run in runs:
        total = part(frame, _windows(frame.spec, slides, *run))
        kernel(total if overlap else None, part(by_tap, _tap_range(by_tap.spec, *run)), *others, out=total)
    return interior(frame, slides)
