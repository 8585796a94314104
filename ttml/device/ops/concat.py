"""Joining and padding tensors."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.numerics.dtypes import FLOAT32, INT32, Array, DataType, promote
from ttml.device.ops.casts import same_signedness
from ttml.device.ops.copies import channels_order, copy_into, standalone, typecast
from ttml.device.ops.creation import full
from ttml.device.ops.elementwise import add
from ttml.device.ops.host import run_on_host
from ttml.device.ops.indexing import Selection, select, select_backward
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import WHOLE, Picks, card_copy, pick, slice_dim
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, memory_order, normalize_dim

SMALL_PART = 2048  # up to this many elements, a launch for each part would cost more than copying it


@planner
def plan_concat(specs: tuple[Spec, ...], dim: int) -> tuple[Spec, list[Picks]]:
    """The joined tensor's spec, and where each part lies in it."""
    shapes = [spec.shape for spec in specs]
    if not shapes or not all(shapes):
        raise ValueError(f"cat: needs one or more tensors of rank 1 or more, not shapes {shapes}")
    axis = normalize_dim("cat", dim, len(shapes[0]))
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"cat: shapes {shapes} must agree except along dim {dim}")
    ends = [0, *itertools.accumulate(shape[axis] for shape in shapes)]
    joined = (*shapes[0][:axis], ends[-1], *shapes[0][axis + 1 :])
    order = channels_order(max(specs, key=lambda spec: spec.size))
    out = make_spec(joined, promote(*(spec.dtype for spec in specs)), specs[0].layout, order=order)
    return out, [(*[WHOLE] * axis, (start, stop, None)) for start, stop in itertools.pairwise(ends)]


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    spec, places = plan_concat(tuple([tensor.spec for tensor in tensors]), dim)
    out = allocate(spec)
    tensors = same_signedness(*tensors) if spec.dtype is INT32 else tensors
    for tensor, place in zip(tensors, places, strict=True):
        copy_into(pick(out, place), tensor, "concat")
    return out


def roll(tensor: Tensor, moves: Sequence[tuple[int, int]]) -> Tensor:
    """Shift by each (axis, steps) in turn, wrapping around."""
    for axis, steps in moves:
        cut = -steps % max(tensor.spec.shape[axis], 1)
        tensor = concat([slice_dim(tensor, axis, cut, None), slice_dim(tensor, axis, 0, cut)], axis)
    return tensor


@planner
def plan_unstack(spec: Spec, axis: int) -> tuple[Spec, Sequence[int]]:
    """The spec of a slice along `axis`, and the bytes before each."""
    shape, strides = ((*sizes[:axis], *sizes[axis + 1 :]) for sizes in (spec.shape, spec.strides))
    part = spec.view(shape, strides)
    count, step = spec.shape[axis], spec.byte_strides[axis] if part.size else 0
    return part, range(0, count * step, step) if step else [0] * count


def unstack(tensor: Tensor, axis: int) -> list[Tensor]:
    """A view of each slice along `axis`."""
    (spec, skips), buffer, offset = plan_unstack(tensor.spec, axis), tensor.buffer, tensor.offset
    return [Tensor(spec, buffer, offset + skip) for skip in skips]


def _stack(axis: int, *arrays: Array) -> None:
    *parts, out = arrays
    out.transpose(axis, *range(axis), *range(axis + 1, out.ndim))[...] = parts


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one shape, joined along a new `axis`."""
    first = tensors[0].spec
    if len(tensors) > 2 and first.size <= SMALL_PART and len({each.spec for each in tensors}) == 1:
        shape = (*first.shape[:axis], len(tensors), *first.shape[axis:])
        return run_on_host(_stack, (axis, *tensors), make_spec(shape, first.dtype, first.layout))[0]
    return concat([pick(tensor, (*[WHOLE] * axis, None)) for tensor in tensors], axis)


@planner
def _plan_pad(shape: Sizes, padding: tuple[tuple[int, int], ...]) -> tuple[Sizes, Picks, Picks]:
    padded, kept, inside = [], [], []
    for size, (before, after) in zip(shape, ((0, 0),) * (len(shape) - len(padding)) + padding, strict=False):
        start, stop = max(-before, 0), size + min(after, 0)
        if len(padding) > len(shape) or start > stop:
            raise ValueError(f"pad: padding {padding} has more axes than shape {shape}, or cuts more than it holds")
        padded.append(size + before + after)
        kept.append((start, stop, None))
        inside.append((start + before, stop + before, None))
    return tuple(padded), tuple(kept), tuple(inside)


def pad(tensor: Tensor, padding: Sequence[Sequence[int]], value: float = 0) -> Tensor:
    """`padding` has a (before, after) for each of the last axes. A negative amount cuts."""
    shape, kept, inside = _plan_pad(tensor.shape, tuple([(before, after) for before, after in padding]))
    source = pick(tensor, kept)
    if source.shape == shape:
        return standalone(card_copy(source, "pad"))
    out = full(shape, value, tensor.dtype, tensor.layout, channels_order(tensor.spec))
    copy_into(pick(out, inside), source, "pad")
    return out


class Border(NamedTuple):
    """One side of a padded axis: its `lines` are copies of those at `places` among the `sources`."""

    axis: int
    lines: Picks
    sources: Picks
    places: Array


class Borders(NamedTuple):
    shape: Sizes
    inside: Picks
    sides: list[Border]


@planner
def plan_borders(shape: Sizes, padding: tuple[tuple[int, int], ...], mode: Any) -> Borders:
    """`mode` is NumPy's. Each axis's borders span those of the axes before it, so the corners are filled too."""
    padded, _, inside = _plan_pad(shape, padding)
    sides = []
    for axis, (before, after) in enumerate(padding, len(shape) - len(padding)):
        copied = np.pad(np.arange(before, before + shape[axis], dtype=np.int32), (before, after), mode)
        for start, stop in (0, before), (padded[axis] - after, padded[axis]):
            if len(places := copied[start:stop]):
                spans = (start, stop, None), (int(places.min()), int(places.max()) + 1, None)
                lines, sources = ((*[WHOLE] * axis, span, *inside[axis + 1 :]) for span in spans)
                sides.append(Border(axis, lines, sources, places - places.min()))
    return Borders(padded, inside, sides)


def _laid_out_like(tensor: Tensor, shape: Sizes, dtype: DataType) -> Tensor:
    return allocate(make_spec(shape, dtype, tensor.layout, order=memory_order(tensor.spec.strides)))


def with_borders(tensor: Tensor, borders: Borders) -> Tensor:
    """Padding with the tensor's own values. The result lies in memory as the tensor does."""
    out = _laid_out_like(tensor, borders.shape, tensor.dtype)
    copy_into(pick(out, borders.inside), tensor, "pad")
    for axis, lines, sources, places in borders.sides:
        copy_into(pick(out, lines), select(pick(out, sources), Selection((axis,), [from_numpy(places)])), "pad")
    return out


def fold_borders(grad: Tensor, borders: Borders) -> Tensor:
    """The transpose of `with_borders`."""
    total = copy_into(_laid_out_like(grad, grad.shape, FLOAT32), grad, "unpad")
    for axis, lines, sources, places in reversed(borders.sides):
        target = pick(total, sources)
        add(
            target,
            select_backward(pick(total, lines), Selection((axis,), [from_numpy(places)]), target.shape),
            out=target,
        )
    return typecast(pick(total, borders.inside), grad.dtype)
