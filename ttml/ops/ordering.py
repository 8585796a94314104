"""Ops that depend on the order along one axis. Indices are int32, and of equal values the first comes first."""

from typing import NamedTuple, overload

from ttml import device
from ttml.autograd.recording import record_linear
from ttml.autograd.tensor import Tensor
from ttml.device.ops import indexing, ordering
from ttml.device.ops.reductions import describe
from ttml.device.ops.views import view_reshape
from ttml.device.tensor.strides import normalize_dim
from ttml.ops import elementwise, reductions
from ttml.ops.indexing import gather
from ttml.ops.operands import Operand, raw

__all__ = ["argmax", "argmin", "argsort", "max", "min", "sort", "topk"]


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme(method: str, input: Operand, dim: int, keepdim: bool) -> Found:
    x = raw(method, input)
    values, places = ordering.extreme(method, method, x, dim, keepdim)
    shape = x.spec.shape
    axes, kept, _ = describe(method, shape, dim)
    axis = axes[0] if axes else 0

    def chosen(x: device.Tensor) -> device.Tensor:
        return view_reshape(indexing.gather(x, axis, view_reshape(places, kept)), places.shape)

    def placed(grad: device.Tensor) -> device.Tensor:
        return ordering.placed(view_reshape(grad, kept), view_reshape(places, kept), axis, shape)

    return Found(record_linear(method, values, (input, chosen, placed)), Tensor(places))


@overload
def max(input: Operand, dim: Tensor | None = None) -> Tensor: ...


@overload
def max(input: Operand, dim: int, keepdim: bool = False) -> Found: ...
def max(input: Operand, dim: Tensor | int | None = None, keepdim: bool = False) -> Tensor | Found:
    """The greatest of all; with `dim`, values and indices; with a second tensor, `maximum`."""
    if isinstance(dim, Tensor):
        return elementwise.maximum(input, dim)
    return reductions.amax(input, None, keepdim) if dim is None else _extreme("max", input, dim, keepdim)


@overload
def min(input: Operand, dim: Tensor | None = None) -> Tensor: ...


@overload
def min(input: Operand, dim: int, keepdim: bool = False) -> Found: ...
def min(input: Operand, dim: Tensor | int | None = None, keepdim: bool = False) -> Tensor | Found:
    """The least of all; with `dim`, values and indices; with a second tensor, `minimum`."""
    if isinstance(dim, Tensor):
        return elementwise.minimum(input, dim)
    return reductions.amin(input, None, keepdim) if dim is None else _extreme("min", input, dim, keepdim)


def argmax(input: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first greatest element along `dim`, or in the flattened tensor."""
    return Tensor(ordering.argmax(raw("argmax", input), dim, keepdim))


def argmin(input: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first least element along `dim`, or in the flattened tensor."""
    return Tensor(ordering.argmin(raw("argmin", input), dim, keepdim))


def topk(input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The k largest or smallest values along `dim` and their indices, always sorted."""
    indices = Tensor(ordering.top_places(raw("topk", input), k, dim, largest))
    return Found(gather(input, dim, indices), indices)


def argsort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort along `dim`, always stably."""
    x = raw("sort", input)
    count = (x.shape or (1,))[normalize_dim("sort", dim, len(x.shape))]
    return Tensor(ordering.top_places(x, count, dim, descending))


def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True) -> Found:
    """The sorted values along `dim`, and their indices. NaN is the largest."""
    indices = argsort(input, dim, descending)
    return Found(gather(input, dim, indices), indices)
