"""Ops that depend on the order along one axis. Indices are int32, and of equal values the first comes first."""

import math
import operator
from typing import Any, NamedTuple, overload

import numpy as np

from ttml import device
from ttml.autograd.kernels import launch
from ttml.autograd.recording import needs_grad, record_linear, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.tracing import Block
from ttml.device.ops import ordering, scatters
from ttml.device.ops.reductions import describe, float_dtype
from ttml.device.ops.views import view_reshape
from ttml.device.settings import planner
from ttml.device.tensor.strides import Sizes, normalize_dim
from ttml.ops import concat, elementwise, logic, reductions, views
from ttml.ops.indexing import index_select
from ttml.ops.operands import Operand, apply_linear, as_tensor, raw, raw_or_number, shape_of
from ttml.ops.scatters import gather, gathering

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "kthvalue",
    "max",
    "median",
    "min",
    "quantile",
    "searchsorted",
    "sort",
    "topk",
]


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def _one_of_each(
    op: str, input: Operand, x: device.Tensor, dim: int, values: device.Tensor, places: device.Tensor
) -> Found:
    """Record the choice of one element from each line of `x` along `dim`."""
    shape = x.spec.shape
    axes, kept, _ = describe(op, shape, dim)
    axis = axes[0] if axes else 0

    def chosen(x: device.Tensor) -> device.Tensor:
        return view_reshape(scatters.take(x, axis, view_reshape(places, kept)), places.shape)

    def placed(grad: device.Tensor) -> device.Tensor:
        return ordering.placed(view_reshape(grad, kept), view_reshape(places, kept), axis, shape)

    return Found(record_linear(op, values, (input, chosen, placed)), wrap(places))


def _extreme(method: str, input: Operand, dim: int, keepdim: bool) -> Found:
    x = raw(method, input)
    return _one_of_each(method, input, x, dim, *ordering.extreme(method, method, x, dim, keepdim))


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


def _found(input: Operand, dim: int, places: device.Tensor) -> Found:
    return Found(apply_linear("gather", input, *gathering(dim, places, shape_of("gather", input))), wrap(places))


def topk(input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """The k largest or smallest values along `dim` and their indices, always sorted."""
    return _found(input, dim, ordering.top_places(raw("topk", input), operator.index(k), dim, largest))


def argsort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort along `dim`, always stably."""
    x = raw("sort", input)
    count = (x.shape or (1,))[normalize_dim("sort", dim, len(x.shape))]
    return Tensor(ordering.top_places(x, count, dim, descending))


def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True) -> Found:
    """The sorted values along `dim`, and their indices. NaN is the largest."""
    return _found(input, dim, argsort(input, dim, descending).value)


@planner
def _count(op: str, shape: Sizes, dim: int) -> int:
    if not (count := (shape or (1,))[normalize_dim(op, dim, len(shape))]):
        raise ValueError(f"{op}: shape {shape} has no elements along dim {dim} to choose from")
    return count


def _at_rank(op: str, input: Operand, rank: int, dim: int, keepdim: bool) -> Found:
    x = raw(op, input)
    places = ordering.place_of_rank(x, rank, dim, nan_wins=op == "median")
    found = scatters.take(x, dim, places), places
    shape = ordering.plan_extreme(op, x.spec.shape, dim, keepdim)[1]
    return _one_of_each(op, input, x, dim, *[view_reshape(each, shape) for each in found])


def kthvalue(input: Operand, k: int, dim: int = -1, keepdim: bool = False) -> Found:
    """The k-th least value along `dim`, counting from 1, and its index."""
    shape = shape_of("kthvalue", input)
    if not 1 <= k <= (count := _count("kthvalue", shape, dim)):
        raise IndexError(f"kthvalue: k is {k}; dim {dim} of shape {shape} allows 1 to {count}")
    return _at_rank("kthvalue", input, operator.index(k) - 1, dim, keepdim)


def median(input: Operand, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two, or NaN if there is one; with `dim`, values and indices."""
    if dim is None:  # equal values share the gradient, as they do in `amax`
        x = as_tensor("median", input)
        middle = median(views.flatten(views.detach(x)), 0).values
        if not x.is_floating_point():
            return middle
        return reductions.amax(logic.where((x == middle) | logic.isnan(x), x, -math.inf))
    return _at_rank("median", input, (_count("median", shape_of("median", input), dim) - 1) // 2, dim, keepdim)


@device.Kernel
def _between(low: Block, high: Block, greatest: Block, weight: Block) -> Block:
    """NaN, if there is one, sorts last."""
    return np.where(greatest == greatest, np.where(weight == 0, low * 1.0, low + weight * (high * 1.0 - low)), np.nan)


_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def quantile(
    input: Operand, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The values below which the shares `q` lie. A vector of shares gives a new first axis."""
    whole, asked = as_tensor("quantile", input), np.asarray(q, float)
    if asked.ndim > 1 or not ((asked >= 0) & (asked <= 1)).all() or needs_grad(q):
        raise ValueError(f"quantile: q is {asked}; give a constant from 0 to 1, or a vector of them")
    if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
        raise ValueError(
            f"quantile: interpolation is {interpolation!r}; give linear, midpoint, {', '.join(_ROUNDINGS)}"
        )
    rows = views.flatten(whole) if dim is None or not whole.ndim else views.movedim(whole, dim, 0)
    last = _count("quantile", rows.shape, 0) - 1
    ranks = _ROUNDINGS.get(interpolation, np.asarray)(asked.reshape(-1) * last)
    needed = np.array([np.floor(ranks), np.ceil(ranks), ranks * 0 + last], np.int32).ravel()
    found = gather(rows, 0, index_select(argsort(rows, 0), 0, needed))
    weights = 0.5 if interpolation == "midpoint" else (ranks % 1).reshape(-1, *[1] * (rows.ndim - 1))
    parts = concat.split(found, [len(ranks)] * 3)
    (values,) = launch(_between, (*parts, raw_or_number("quantile", weights)), {"dtype": float_dtype(rows.value)})
    kept = describe("quantile", whole.shape, dim).kept_shape if keepdim else rows.shape[1:]
    return views.reshaped(values, (*asked.shape, *kept))


def searchsorted(sorted_sequence: Operand, input: Operand, *, right: bool = False) -> Tensor:
    """Where each value would go in its sorted row: before equal values, or with `right` after them."""
    return Tensor(ordering.searchsorted(raw("searchsorted", sorted_sequence), raw("searchsorted", input), right))
