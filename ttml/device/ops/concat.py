"""Joining and padding tensors."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.jobs import Engine, Executable, Plan
from ttml.device.kernels.steps import Step, View
from ttml.device.numerics.dtypes import FLOAT32, INT32, UINT32, Array, DataType, promote
from ttml.device.ops.casts import same_signedness
from ttml.device.ops.copies import channels_order, copy_into, plan_copy, standalone, typecast
from ttml.device.ops.creation import full
from ttml.device.ops.elementwise import add
from ttml.device.ops.host import run_on_host
from ttml.device.ops.indexing import Selection, select, select_backward
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import WHOLE, Picks, card_copy, locate, pick, slice_dim
from ttml.device.runtime.launch import allocate, launch
from ttml.device.runtime.replayed import replayed
from ttml.device.runtime.trace import Command, commands_for
from ttml.device.settings import lock, planner, special
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.layout import Shape
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, memory_order, normalize_dim

SMALL_PART = 2048  # up to this many elements, a launch for each part would cost more than copying it
FEW_PARTS = 4  # so few launches cost less than waiting for the queue
JOINS_BEFORE_CHAIN = 32  # a cache that grows has new shapes at each step, for which a chain would never pay
MOST_CHAINED = 64  # parts, which bounds the memory that a plan holds

_spec = operator.attrgetter("spec")


@planner
def plan_cuts(spec: Spec, axis: int, lengths: Sizes) -> list[tuple[Spec, int]]:
    """The spec of each piece, and the bytes before it."""
    pieces = {n: spec.view((*spec.shape[:axis], n, *spec.shape[axis + 1 :]), spec.strides) for n in set(lengths)}
    starts, step = itertools.accumulate(lengths, initial=0), spec.byte_strides[axis]
    return [(pieces[n], start * step if pieces[n].size else 0) for n, start in zip(lengths, starts, strict=False)]


def cut(tensor: Tensor, axis: int, lengths: Sizes) -> list[Tensor]:
    """Views of consecutive pieces along `axis`."""
    return [view_of(tensor, spec, skip) for spec, skip in plan_cuts(tensor.spec, axis, lengths)]


@dataclass(frozen=True)
class _JoinJob:
    """Lays small dense tensors end to end, whatever the engine. `whole` walks the output in that order."""

    whole: Spec

    def compile(self, engine: Engine) -> Executable:
        whole = self.whole

        def run(parts: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
            joined = b"".join([part.buffer.memory[part.offset : part.offset + part.spec.host_bytes] for part in parts])
            if whole.is_dense:
                start = outputs[0].offset  # which in a trace is not 0
                outputs[0].buffer.memory[start : start + len(joined)] = joined
            else:
                outputs[0].stored(whole)[...] = np.ndarray(whole.sizes, whole.storage, joined)

        return run


def _plan_join(name: str, parts: tuple[Spec, ...], out: Spec, whole: Spec) -> Plan | None:
    """None unless the bytes of every part can be taken as they are."""
    for part in set(parts):
        if not (part.is_dense and part.size <= SMALL_PART and (part.dtype, part.storage) == (out.dtype, out.storage)):
            return None
    return Plan(name, _JoinJob(whole), parts, (out,), out.shape, out.dtype is FLOAT32)


class Concat:
    """The joining of tensors with these specs along `dim`."""

    def __init__(self, specs: tuple[Spec, ...], dim: int) -> None:
        shapes = {spec.shape for spec in specs}
        if not shapes or not all(shapes):
            raise ValueError(f"cat: needs one or more tensors of rank 1 or more, not shapes {_shapes(specs)}")
        first = specs[0].shape
        self.axis = axis = normalize_dim("cat", dim, len(first))
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            raise ValueError(f"cat: shapes {_shapes(specs)} must agree except along dim {dim}")
        self.lengths = tuple([spec.shape[axis] for spec in specs])
        dtypes, order = {spec.dtype for spec in specs}, channels_order(max(specs, key=operator.attrgetter("size")))
        joined = (*first[:axis], sum(self.lengths), *first[axis + 1 :])
        self._out = out = make_spec(joined, promote(*dtypes), specs[0].layout, order=order)
        self._mixes_signs = out.dtype is INT32 and UINT32 in dtypes
        is_run = len(specs) > FEW_PARTS and math.prod(first[:axis]) == 1 and not order
        self._at_once = _plan_join("concat", specs, out, out) if is_run else None
        self._copies: list[tuple[Plan, Spec, int]] = []
        self._joins = 0
        self._chain: Command | None = None  # all the copies as one command

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        if self._at_once and not special:  # the card has a program for each part, and a capture can chain those
            return launch(self._at_once, tensors)[0]
        out = allocate(self._out)
        if self._chain and not special:
            self._chain((*tensors, out))  # type: ignore[arg-type]
            return out
        if self._mixes_signs:
            tensors = same_signedness(*tensors)
        if not self._copies:
            pairs = zip(tensors, plan_cuts(self._out, self.axis, self.lengths), strict=True)
            self._copies = [(plan_copy("concat", each.spec, spec), spec, skip) for each, (spec, skip) in pairs]
        for tensor, (plan, spec, skip) in zip(tensors, self._copies):  # noqa: B905 (it is slow)
            launch(plan, (tensor,), (view_of(out, spec, skip),))
        if not special:
            self._joins += 1
            if self._joins == JOINS_BEFORE_CHAIN and 1 < len(tensors) <= MOST_CHAINED and not self._mixes_signs:
                self._chain = self._chained(specs_of(tensors))
        return out

    def _chained(self, specs: Sequence[Spec]) -> Command | None:
        """None unless the engine can make one command of the copies. Its slots are the parts, then the result."""
        steps = [
            Step(plan, (View(number, specs[number], 0),), (View(len(specs), spec, skip),))
            for number, (plan, spec, skip) in enumerate(self._copies)
        ]
        with lock:
            first, *others = commands_for(steps)
        return None if others else first


@planner
def plan_concat(specs: tuple[Spec, ...], dim: int) -> Concat:
    return Concat(specs, dim)


def _shapes(specs: Sequence[Spec]) -> list[Shape]:
    return [spec.shape for spec in specs]


def specs_of(tensors: Sequence[Tensor]) -> tuple[Spec, ...]:
    return tuple(map(_spec, tensors))


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return plan_concat(specs_of(tensors), dim).join(tensors)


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
    spec, skips = plan_unstack(tensor.spec, axis)
    return [view_of(tensor, spec, skip) for skip in skips]


def _stack(axis: int, *arrays: Array) -> None:
    *parts, out = arrays
    out.transpose(axis, *range(axis), *range(axis + 1, out.ndim))[...] = parts


@planner
def plan_stack(specs: tuple[Spec, ...], axis: int) -> Callable[[Sequence[Tensor]], Tensor]:
    first = specs[0]
    if len(specs) <= 2 or first.size > SMALL_PART or len(set(specs)) > 1:
        raised = [locate(spec, (*[WHOLE] * axis, None))[0] for spec in specs]
        joining = plan_concat(tuple(raised), axis)
        return lambda tensors: joining.join(list(map(view_of, tensors, raised)))
    out = make_spec((*first.shape[:axis], len(specs), *first.shape[axis:]), first.dtype, first.layout)
    if plan := _plan_join("stack", specs, out, out.permuted([axis, *range(axis), *range(axis + 1, len(out.shape))])):
        return lambda tensors: launch(plan, tensors)[0]
    return lambda tensors: run_on_host(_stack, (axis, *tensors), out)[0]


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one shape, joined along a new `axis`."""
    return plan_stack(specs_of(tensors), axis)(tensors)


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


@dataclass(frozen=True, eq=False)
class Borders:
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


@replayed
def with_borders(tensor: Tensor, borders: Borders) -> Tensor:
    """Padding with the tensor's own values. The result lies in memory as the tensor does."""
    out = _laid_out_like(tensor, borders.shape, tensor.dtype)
    copy_into(pick(out, borders.inside), tensor, "pad")
    for axis, lines, sources, places in borders.sides:
        copy_into(pick(out, lines), select(pick(out, sources), Selection((axis,), [from_numpy(places)])), "pad")
    return out


@replayed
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
