"""Ops that rearrange axes or change the dtype. Chains of views collapse into one."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ttml import device
from ttml.autograd.graph import Identity, Linear, Part, RawFunction
from ttml.autograd.recording import record_unary
from ttml.autograd.tensor import Tensor
from ttml.autograd.views import as_view, detached, strided
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops import views
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.copies import standalone
from ttml.device.ops.reductions import hashable
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.spec import Spec, storage_for
from ttml.device.tensor.strides import Dims, Sizes, normalize_dim, normalize_dims
from ttml.ops.operands import Operand, raw, shape_of, sizes, stored

__all__ = [
    "broadcast_to",
    "clone",
    "detach",
    "diagonal",
    "flatten",
    "movedim",
    "permute",
    "reshape",
    "squeeze",
    "to",
    "transpose",
    "unsqueeze",
]


def to(input: Operand, dtype: DataType | Tensor) -> Tensor:
    """Cast to a dtype, or to another tensor's. `ttml.bool` asks whether each element is nonzero."""
    x = stored("to", input)
    dtype = dtype.dtype if isinstance(dtype, Tensor) else dtype
    if dtype is x.spec.dtype and isinstance(input, Tensor):
        return input
    storage_for(dtype)  # refuses what is not a dtype
    return record_unary(Identity, "to", checked_cast(x, dtype), input)


def detach(input: Operand) -> Tensor:
    """The same values, outside the graph."""
    return detached(input) if isinstance(input, Tensor) else Tensor(raw("detach", input))


def clone(input: Operand) -> Tensor:
    """A tensor that changes independently, and passes its gradient back."""
    return record_unary(Identity, "clone", standalone(stored("clone", input)), input)


@planner
def _reshaping(reshape: Callable[..., device.Tensor], before: Sizes, after: Sizes) -> list[tuple[RawFunction, ...]]:
    """What a `Linear` node saves. Closures for each call would take longer than the reshape."""
    return [(lambda x: reshape(x, after), lambda grad: reshape(grad, before))]


def reshaped(input: Operand, shape: Sequence[int]) -> Tensor:
    """`reshape`, whose result shares nothing with `input`."""
    x = raw("reshape", input)
    y = views.reshape(x, shape)
    return record_unary(Linear, "reshape", y, input, _reshaping(views.reshape, x.spec.shape, y.spec.shape))


def view_reshaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshaped` for the insides of an op, whose program on the card would read the tiles where they lie."""
    before, after = tensor.value.spec.shape, tuple(shape)
    if before == after:
        return tensor
    y, maps = views.view_reshape(tensor.value, after), _reshaping(views.view_reshape, before, after)
    return record_unary(Linear, "reshape", y, tensor, maps)


@planner
def _plan_view(
    spec: Spec, shape_for: Callable[..., Sizes], *arguments: Any
) -> tuple[Spec | None, Sizes, RawFunction, list[tuple[RawFunction, ...]]]:
    """The view's spec if it needs no copy, its shape, its function, and what its node saves."""
    target = views.reshaped_shape(spec, shape_for(spec.shape, *arguments))
    maps = _reshaping(views.reshape, spec.shape, target)
    return views.reshaped_spec(spec, target), target, lambda x: views.view_reshape(x, target), maps


def _reshaped_view(op: str, input: Operand, shape_for: Callable[..., Sizes], *arguments: Any) -> Tensor:
    """A view in the shape that `shape_for(shape, *arguments)` gives."""
    x = raw(op, input)
    spec, target, view_fn, maps = _plan_view(x.spec, shape_for, *arguments)
    y = view_of(x, spec) if spec and not special else views.reshape(x, target)
    result = record_unary(Linear, "reshape", y, input, maps)
    is_strided = op in ("reshape", "flatten") and isinstance(input, Tensor) and (input._view_of or input._mirror)
    if is_strided and not views.reshapes_without_copy(strided(input), target):  # type: ignore[arg-type]
        return result
    return as_view(result, input, view_fn)


def contiguous(input: Tensor) -> Tensor:
    """Itself, unless it is a view with gaps or another order: then a clone. No op needs it."""
    return input if strided(input).is_dense else clone(input)


def reshape(input: Operand, *size: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    return _reshaped_view("reshape", input, _given, sizes(size if shape is None else shape))


def _given(_: Sizes, shape: Sizes) -> Sizes:
    return shape


def _flattened(shape: Sizes, start_dim: int, end_dim: int) -> Sizes:
    first, last = normalize_dim("flatten", start_dim, len(shape)), normalize_dim("flatten", end_dim, len(shape))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in shape {shape}")
    return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`."""
    return _reshaped_view("flatten", input, _flattened, start_dim, end_dim)


def _squeezed(shape: Sizes, dim: Dims) -> Sizes:
    axes = normalize_dims("squeeze", dim, len(shape))
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)


def squeeze(input: Operand, dim: Dims = None) -> Tensor:
    """Drop the axes of size one: all, or those among `dim`."""
    return _reshaped_view("squeeze", input, _squeezed, hashable(dim))


def _unsqueezed(shape: Sizes, dim: int) -> Sizes:
    axis = normalize_dim("unsqueeze", dim, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def unsqueeze(input: Operand, dim: int) -> Tensor:
    """Add an axis of size one at `dim`."""
    return _reshaped_view("unsqueeze", input, _unsqueezed, dim)


@planner
def _transposing(dim0: int, dim1: int) -> tuple[RawFunction, list[tuple[RawFunction, ...]]]:
    def swapped(x: device.Tensor) -> device.Tensor:
        return views.transpose(x, dim0, dim1)

    return swapped, [(swapped, swapped)]


def transpose(input: Operand, dim0: int, dim1: int) -> Tensor:
    """Swap two axes."""
    swapped, maps = _transposing(dim0, dim1)
    return as_view(record_unary(Linear, "transpose", swapped(raw("transpose", input)), input, maps), input, swapped)


@planner
def _permuting(axes: Sizes) -> tuple[RawFunction, list[tuple[RawFunction, ...]]]:
    def forward(x: device.Tensor) -> device.Tensor:
        return views.permute(x, axes)

    inverse = tuple(sorted(range(len(axes)), key=lambda place: axes[place] % len(axes)))
    return forward, [(forward, lambda grad: views.permute(grad, inverse))]


def permute(input: Operand, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """Put the axes in the given order."""
    forward, maps = _permuting(sizes(order if dims is None else dims))
    return as_view(record_unary(Linear, "permute", forward(raw("permute", input)), input, maps), input, forward)


@planner
def _moved_order(rank: int, source: Sizes, destination: Sizes) -> Sizes:
    moved, places = ([normalize_dim("movedim", dim, rank) for dim in dims] for dims in (source, destination))
    if not len(moved) == len(set(moved)) == len(set(places)) == len(places):
        raise ValueError(f"movedim: {source} and {destination} must name equally many axes, each once")
    others = (axis for axis in range(rank) if axis not in moved)
    return tuple(moved[places.index(place)] if place in places else next(others) for place in range(rank))


def movedim(input: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move one axis or several, keeping the others in order."""
    return permute(input, dims=_moved_order(len(shape_of("movedim", input)), sizes([source]), sizes([destination])))


def expanded(op: str, input: Operand, shape: Sequence[int]) -> Tensor:
    """`broadcast_to`, whose result shares nothing with `input`."""
    return record_unary(Identity, op, views.broadcast_to(raw(op, input), shape), input)


def broadcast_to(input: Operand, *size: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """Stretch axes of size one, and add leading ones, without copying. -1 keeps a size."""
    result = expanded("broadcast_to", input, sizes(size if shape is None else shape))
    target = result.value.spec.shape
    return as_view(result, input, lambda x: views.broadcast_to(x, target))


def part_of(op: str, input: Operand, view: Callable[[device.Tensor], device.Tensor]) -> Tensor:
    """Record a view that shows each element at most once. The rest get a gradient of zero."""
    x = raw(op, input)
    spec, y = x.spec, view(x)
    if y.spec.size == spec.size:  # nothing was left out, so only axes of size one came or went
        return record_unary(Linear, op, y, input, [(view, functools.partial(views.view_reshape, shape=spec.shape))])
    return record_unary(Part, op, views.card_copy(y, op) if special else y, input, (view, spec))


def diagonal(input: Operand, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Replace two axes by their diagonal, as the last axis."""
    offset, dim1, dim2 = operator.index(offset), operator.index(dim1), operator.index(dim2)

    def view_fn(x: device.Tensor) -> device.Tensor:
        return views.diagonal(x, offset, dim1, dim2)

    return as_view(part_of("diagonal", input, view_fn), input, view_fn)
