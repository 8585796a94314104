"""Joining, splitting, padding and repeating."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttml import device
from ttml.autograd.graph import RawFunction
from ttml.autograd.recording import RawListFunction, record_join, record_linear, record_rearrangement
from ttml.autograd.tensor import Tensor
from ttml.autograd.views import as_pieces
from ttml.device.numerics.dtypes import promote
from ttml.device.ops import concat, views
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, normalize_dim
from ttml.ops.indexing import index_select
from ttml.ops.operands import Operand, apply_linear, as_element, raw, shape_of, sizes
from ttml.ops.views import broadcast_to, reshaped, to

__all__ = ["cat", "chunk", "pad", "repeat", "repeat_interleave", "roll", "split", "stack", "unbind"]

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # and NumPy's name for each
_MOST_LISTED = 64  # slices, of which a plan keeps the functions


def _parts(op: str, tensors: Sequence[Operand]) -> tuple[list[device.Tensor], tuple[Spec, ...]]:
    """The raw tensors and their specs."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{op}: takes a list or tuple of tensors, not a {type(tensors).__name__}")
    parts, specs = [], []
    for each in tensors:
        parts.append(part := each.value if isinstance(each, Tensor) and not special else raw(op, each))
        specs.append(part.spec)
    return parts, tuple(specs)


def cat(tensors: Sequence[Operand], dim: int = 0) -> Tensor:
    """Join along an existing axis."""
    parts, specs = _parts("cat", tensors)
    if not (joining := _joining(specs, dim)):
        dtype = promote(*{spec.dtype for spec in specs})  # what is left out still counts
        return cat([to(each, dtype) for each, part in zip(tensors, parts, strict=True) if part.shape != (0,)], dim)
    return record_join("cat", joining[0](parts), tensors, joining[1])


Joining = tuple[Callable[[Sequence[device.Tensor]], device.Tensor], tuple[RawListFunction, RawListFunction]]
"""The joining of parts with known specs; then the same for any specs, and its inverse."""


@planner
def _joining(specs: tuple[Spec, ...], dim: int) -> Joining | None:
    """None if there is a `tensor([])` among matrices, which PyTorch leaves out."""
    shapes = {spec.shape for spec in specs}
    if (0,) in shapes and max(map(len, shapes)) > 1:
        return None
    plan = concat.plan_concat(specs, dim)
    return plan.join, (
        lambda parts: [concat.concat(parts, dim)],
        lambda whole: concat.cut(whole[0], plan.axis, plan.lengths),
    )


def stack(tensors: Sequence[Operand], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts, specs = _parts("stack", tensors)
    join, maps = _stacking_of(specs, dim)
    return record_join("stack", join(parts), tensors, maps)


@planner
def _stacking_of(specs: tuple[Spec, ...], dim: int) -> Joining:
    shapes = {spec.shape for spec in specs}
    if len(shapes) != 1:
        raise ValueError(f"stack: needs one or more tensors of one shape, not shapes {sorted(shapes)}")
    axis = normalize_dim("stack", dim, len(shapes.pop()) + 1)
    return concat.plan_stack(specs, axis), _stacking(axis)


@planner
def _stacking(axis: int) -> tuple[RawListFunction, RawListFunction]:
    return lambda parts: [concat.stack(parts, axis)], lambda whole: concat.unstack(whole[0], axis)


def unbind(input: Operand, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`, without that axis."""
    x = raw("unbind", input)
    return _cut_up("unbind", input, x, _unbinding(x.spec, dim if type(dim) is int else operator.index(dim)))


class _Cutting(NamedTuple):
    """How a tensor of known spec is cut into pieces."""

    specs: Iterable[Spec]
    skips: Iterable[int]  # the bytes before each piece
    view_fns: Iterable[RawFunction]
    cut: RawListFunction  # the same for any spec
    join: RawListFunction


def _cut_up(op: str, whole: Operand, x: device.Tensor, cutting: _Cutting) -> tuple[Tensor, ...]:
    specs, skips, view_fns, cut, join = cutting
    parts = [view_of(x, spec, skip) for spec, skip in zip(specs, skips)]  # noqa: B905 (it is slow)
    results = record_rearrangement(op, _copied_on_card(op, parts) if special else parts, (whole,), cut, join)
    return as_pieces(results, whole, view_fns)


@dataclass(frozen=True)
class _Slices:
    """The function of each slice along an axis, without the memory that a list would take."""

    axis: int

    def __iter__(self) -> Iterator[RawFunction]:
        return map(_piece, itertools.repeat(self.axis), itertools.count())


@planner
def _unbinding(spec: Spec, dim: int) -> _Cutting:
    axis = _axis("unbind", spec.shape, dim)
    (part, skips), (join, cut) = concat.plan_unstack(spec, axis), _stacking(axis)
    view_fns = _Slices(axis) if len(skips) > _MOST_LISTED else [_piece(axis, place) for place in range(len(skips))]
    return _Cutting(itertools.repeat(part), skips, view_fns, cut, join)


def _copied_on_card(op: str, parts: list[device.Tensor]) -> list[device.Tensor]:
    return [views.card_copy(part, op) for part in parts] if special else parts


@planner
def _piece(axis: int, place: views.Pick) -> RawFunction:
    picks = (*[views.WHOLE] * axis, place)
    return lambda whole: views.pick(whole, picks)


def _axis(op: str, shape: Sizes, dim: int) -> int:
    if not shape:
        raise ValueError(f"{op}: a tensor of shape () has no axis to cut")
    return normalize_dim(op, dim, len(shape))


def split(tensor: Operand, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces along `dim`, of one size (the last may be smaller) or of the listed sizes."""
    x, asked = raw("split", tensor), split_size_or_sections
    if type(asked) is not int:
        asked = sizes([asked]) if isinstance(asked, (list, tuple)) or np.ndim(asked) else sizes([asked])[0]
    return _cut_up("split", tensor, x, _splitting(x.spec, asked, dim))


@planner
def _splitting(spec: Spec, asked: int | Sizes, dim: int) -> _Cutting:
    shape = spec.shape
    size = shape[axis := _axis("split", shape, dim)]
    if isinstance(asked, tuple):
        ends, valid = [0, *itertools.accumulate(asked)], sum(asked) == size and min(asked, default=0) >= 0
    else:
        ends, valid = [*range(0, max(size, 1), max(asked, 1)), size], asked > 0 or asked == size
    if not valid:
        listed = list(asked) if isinstance(asked, tuple) else asked
        raise ValueError(f"split: pieces of {listed} do not make up the {size} along dim {axis} of shape {shape}")
    pieces = [_piece(axis, (start, stop, 1)) for start, stop in itertools.pairwise(ends)]
    lengths = tuple([stop - start for start, stop in itertools.pairwise(ends)])

    def cut(whole: Sequence[device.Tensor]) -> list[device.Tensor]:
        return _copied_on_card("split", concat.cut(whole[0], axis, lengths))

    cuts = concat.plan_cuts(spec, axis, lengths)
    specs, skips = [each for each, _ in cuts], [skip for _, skip in cuts]
    return _Cutting(specs, skips, pieces, cut, lambda parts: [concat.concat(parts, axis)])


def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` equal pieces along `dim`. The last may be smaller."""
    x = raw("chunk", input)
    return _cut_up("split", input, x, _chunking(x.spec, operator.index(chunks), dim))


@planner
def _chunking(spec: Spec, chunks: int, dim: int) -> _Cutting:
    if chunks < 1:
        raise ValueError(f"chunk: chunks is {chunks}; ask for 1 or more")
    size = spec.shape[_axis("chunk", spec.shape, dim)]
    return _splitting(spec, ceil_div(size, chunks) if size else (0,) * chunks, dim)


def pad(input: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by (before, after) pairs, last axis first. Modes: constant, reflect, replicate and circular."""
    x, pad = raw("pad", input), tuple(map(operator.index, pad))
    if len(pad) % 2 or len(pad) > 2 * len(x.shape):
        raise ValueError(f"pad: {pad} must be (before, after) pairs for at most the axes of shape {x.shape}")
    pairs = [(pad[at], pad[at + 1]) for at in range(len(pad) - 2, -1, -2)]
    if mode == "constant":
        y = concat.pad(x, pairs, as_element("pad", value or 0, x.dtype))
        undone = [(-before, -after) for before, after in pairs]
        return record_linear("pad", y, (input, lambda x: concat.pad(x, pairs), lambda grad: concat.pad(grad, undone)))
    if mode not in _PAD_MODES or value:
        raise ValueError(f"pad: mode {mode!r} must be constant, or {', '.join(_PAD_MODES)} with no value")
    if min(pad, default=0) < 0:
        return _cut_and_padded(input, pad, mode)
    borders = concat.plan_borders(x.shape, tuple(pairs), _PAD_MODES[mode])
    return apply_linear(
        "pad", input, lambda x: concat.with_borders(x, borders), lambda g: concat.fold_borders(g, borders), x
    )


def _cut_and_padded(input: Operand, amounts: Sequence[int], mode: str) -> Tensor:
    """As in PyTorch, only circular padding wraps around what the cut leaves."""
    cuts, growth = [min(each, 0) for each in amounts], [max(each, 0) for each in amounts]
    return pad(pad(input, cuts), growth, mode) if mode == "circular" else pad(pad(input, growth, mode), cuts)


def repeat(input: Operand, *repeats: int | Sequence[int]) -> Tensor:
    """Tile whole copies along each axis, as `Tensor.repeat` does."""
    shape, counts = shape_of("repeat", input), sizes(repeats)
    if len(counts) < len(shape) or min(counts, default=0) < 0:
        raise ValueError(f"repeat: {counts} must hold a count of 0 or more for each axis of shape {shape}")
    padded = (1,) * (len(counts) - len(shape)) + shape
    result = reshaped(input, padded)
    for axis in reversed(range(len(counts))):
        if counts[axis] != 1:
            now = result.shape
            outer, inner = math.prod(now[:axis]), math.prod(now[axis:])
            copies = broadcast_to(reshaped(result, (outer, 1, inner)), outer, counts[axis], inner)
            result = reshaped(copies, (*now[:axis], counts[axis] * now[axis], *now[axis + 1 :]))
    return result


def repeat_interleave(input: Operand, repeats: Operand, dim: int | None = None) -> Tensor:
    """Repeat each slice along `dim`, or each element, in its place: `repeats` is one count, or one for each."""
    if dim is None:
        input, dim = reshaped(input, (math.prod(shape_of("repeat_interleave", input)),)), 0
    shape = shape_of("repeat_interleave", input)
    axis = _axis("repeat_interleave", shape, dim)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if type(count := repeats) is not int or count < 0:
        counts = np.asarray(repeats)
        if counts.dtype.kind not in "iu" or counts.shape not in ((), (1,), (size,)) or counts.min(initial=0) < 0:
            raise ValueError(f"repeat_interleave: repeats is {counts}; give one count of 0 or more, or {size} of them")
        if counts.size != 1:
            return index_select(input, axis, np.arange(size).repeat(counts))
        count = int(counts.item())
    outer, inner = math.prod(before) * size, math.prod(after)
    copies = broadcast_to(reshaped(input, (outer, 1, inner)), outer, count, inner)
    return reshaped(copies, (*before, size * count, *after))


def roll(input: Operand, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Shift along the given axes, or through the flattened tensor, wrapping around."""
    shape = shape_of("roll", input)
    if dims is None:
        return reshaped(roll(reshaped(input, (math.prod(shape),)), shifts, 0), shape)
    steps, axes = sizes([shifts]), sizes([dims])
    if len(steps) != len(axes):
        raise ValueError(f"roll: shifts {shifts} and dims {dims} must be equally many")
    x = raw("roll", input)
    moves = [(_axis("roll", x.shape, dim), step) for dim, step in zip(axes, steps, strict=True)]
    back = [(axis, -step) for axis, step in moves]
    return apply_linear("roll", input, lambda x: concat.roll(x, moves), lambda grad: concat.roll(grad, back), x)
