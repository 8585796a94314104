"""Joining and padding tensors."""

import itertools
from collections.abc import Sequence

from ttml.device.numerics.dtypes import INT32, Array, promote
from ttml.device.ops.casts import same_signedness
from ttml.device.ops.copies import copy_into, standalone
from ttml.device.ops.creation import full
from ttml.device.ops.host import run_on_host
from ttml.device.ops.views import WHOLE, Picks, card_copy, pick, slice_dim
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, normalize_dim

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
    out = make_spec(joined, promote(*(spec.dtype for spec in specs)), specs[0].layout)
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


def unstack(tensor: Tensor, axis: int) -> list[Tensor]:
    """A view of each slice along `axis`."""
    return [pick(tensor, (*[WHOLE] * axis, at)) for at in range(tensor.shape[axis])]


def _stack(axis: int, *arrays: Array) -> None:
    *parts, out = arrays
    out.transpose(axis, *range(axis), *range(axis + 1, out.ndim))[...] = parts


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one shape, joined along a new `axis`."""
    first = tensors[0].spec
    if len(tensors) > 2 and first.size <= SMALL_PART and all(each.spec is first for each in tensors):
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
    out = full(shape, value, tensor.dtype, tensor.layout)
    copy_into(pick(out, inside), source, "pad")
    return out
