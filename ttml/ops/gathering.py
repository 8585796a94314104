"""Ops that choose elements by position."""

from collections.abc import Sequence

from ttml import device
from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import indexing, joins, reductions, views
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.creation import full
from ttml.device.ops.indexing import Selection
from ttml.device.tensor.strides import normalize_dim, normalize_dims
from ttml.ops.indexing import selected
from ttml.ops.operands import Operand, as_element, raw, raw_or_number, shape_of, sizes
from ttml.ops.views import part_of

__all__ = ["flip", "gather", "index_select", "nonzero", "one_hot", "scatter", "scatter_add", "tril", "triu"]


def gather(input: Operand, dim: int, index: Operand) -> Tensor:
    """The elements that `index` names along `dim`, in its shape."""
    x, places = raw("gather", input), raw("gather", index)
    shape = x.spec.shape
    return record(
        indexing.gather(x, dim, places), (input, lambda grad: indexing.gather_backward(grad, dim, places, shape))
    )


def _used(op: str, src: Operand, places: device.Tensor) -> Tensor:
    """The corner of `src` that an index covers."""
    shape = shape_of(op, src)
    if len(shape) != len(places.shape) or any(used > size for used, size in zip(places.shape, shape, strict=True)):
        raise ValueError(f"{op}: an index of shape {places.shape} must fit inside src's shape {shape}")
    return part_of("index", src, lambda whole: views.pick(whole, tuple((0, size, 1) for size in places.shape)))


def scatter(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    """Put each element of `src`, or one number, where `index` says along `dim`. Of repeats the last counts."""
    return scattered(record(raw("scatter", input), (input, unchanged)), dim, index, src)


def scattered(input: Tensor, dim: int, index: Operand, src: Operand, overwrite: bool = False) -> Tensor:
    """`scatter` of the values as they are stored. With `overwrite` it writes into their memory."""
    x, places, given = input.value, raw("scatter", index), raw_or_number("scatter", src)
    if isinstance(given, device.Tensor):
        terms = _used("scatter", src, places)
    else:
        terms = Tensor(full((), as_element("scatter", given, x.dtype), x.dtype))
    return record(
        indexing.scatter(x, dim, places, checked_cast(terms.value, x.dtype), overwrite),
        (input, lambda grad: indexing.scatter(grad, dim, places, full((), 0.0, grad.dtype))),
        (terms, lambda grad: indexing.gather(grad, dim, places)),
    )


def scatter_add(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    """Add each element of `src` where `index` says along `dim`."""
    x, places = raw("scatter_add", input), raw("scatter_add", index)
    terms = _used("scatter_add", src, places)
    y = indexing.scatter_add(x, dim, places, terms.value)
    return record(y, (input, unchanged), (terms, lambda grad: indexing.gather(grad, dim, places)))


def index_select(input: Operand, dim: int, index: Operand) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    rank, places = len(shape_of("index_select", input)), raw("index_select", index)
    if len(places.shape) > 1 or not rank:
        raise ValueError(f"index_select: takes rank 1 or more and a vector of indices, not {rank} and {places.shape}")
    axis = normalize_dim("index_select", dim, rank)
    return selected(input, Selection((axis,), [views.unsqueeze_to_rank(places, 1)]))


def nonzero(input: Operand, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The position of each nonzero element, as a row; or with `as_tuple`, a vector for each axis."""
    x = raw("nonzero", input)
    found = indexing.nonzero(x)
    if as_tuple:
        return tuple(map(Tensor, joins.unstack(found, 0)))
    return Tensor(views.slice_dim(views.transpose(found), 1, 0, len(x.shape)))


def flip(input: Operand, *axes: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """Reverse the given axes."""
    x = raw("flip", input)
    flipped = normalize_dims("flip", sizes(axes) if dims is None else dims, len(x.shape))
    return record(indexing.flip(x, flipped), (input, lambda grad: indexing.flip(grad, flipped)))


def _triangle(op: str, input: Operand, diagonal: int) -> Tensor:
    y = indexing.triangle(raw(op, input), diagonal, lower=op == "tril")
    return record(y, (input, lambda grad: indexing.triangle(grad, diagonal, lower=op == "tril")))


def tril(input: Operand, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal of each matrix."""
    return _triangle("tril", input, diagonal)


def triu(input: Operand, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal of each matrix."""
    return _triangle("triu", input, diagonal)


def one_hot(tensor: Operand, num_classes: int = -1) -> Tensor:
    """A new last axis, with an int32 one at each class. -1 counts up to the greatest class."""
    classes = raw("one_hot", tensor)
    count = int(reductions.amax(classes).item()) + 1 if num_classes == -1 else num_classes
    return Tensor(indexing.one_hot(classes, count))
