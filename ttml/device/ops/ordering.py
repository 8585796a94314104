"""Ops that depend on the order along one axis: the place of an extreme, and sorting."""

import functools
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Plan
from ttml.device.kernels.lower import Index, plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import INT32, UINT32, Array
from ttml.device.ops.host import in_parts, plan_host
from ttml.device.ops.reductions import as_rows
from ttml.device.ops.scatters import take
from ttml.device.ops.transfer import extremes
from ttml.device.ops.views import transpose, view_reshape
from ttml.device.runtime.kernel import COLUMN, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, normalize_dim

SHORT_SORT = 128  # up to this many values, sorting all is quicker than selecting some first
FEW_RANKS = 10  # up to this many, a pass for each is quicker than selecting
_PLACE_BITS = 2**31 - 1


@Kernel
def _arg_extreme(x: Block, column: Block, *, method: str) -> tuple[Block, Block]:
    """The first of equal extremes wins, and NaN beats everything."""
    extreme = getattr(x, method)(axis=-1, keepdims=True)
    return extreme, np.where((x == extreme) | (x != x), column, _PLACE_BITS).min(axis=-1, keepdims=True)


@planner
def plan_extreme(name: str, shape: Sizes, dim: int | None, keepdim: bool) -> tuple[int | None, Sizes]:
    axis = None if dim is None else normalize_dim(name, dim, len(shape))
    gone = [axis in (None, number) for number in range(len(shape))]
    if any(reduced and not size for reduced, size in zip(gone, shape, strict=True)):
        raise ValueError(f"{name}: shape {shape} has no elements along dim {dim} to choose from")
    result = tuple(1 if reduced else size for reduced, size in zip(gone, shape, strict=True) if keepdim or not reduced)
    return axis if len(shape) > 1 else None, result


def extreme(name: str, method: str, tensor: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The "max" or "min" along `dim`, and its INT32 place. With None the tensor is read as flat."""
    axis, shape = plan_extreme(name, tensor.spec.shape, dim, keepdim)
    if axis is None:
        rows = view_reshape(tensor, (tensor.spec.size,))
    else:
        rows = tensor if axis == len(tensor.spec.shape) - 1 else as_rows(tensor, axis)
    found = _arg_extreme.several(rows, COLUMN, method=method, dtype=(tensor.spec.dtype, INT32))
    values, places = found if axis is None or rows is tensor else [transpose(each, axis, -1) for each in found]
    return view_reshape(values, shape), view_reshape(places, shape)


def argmax(tensor: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return extreme("argmax", "max", tensor, dim, keepdim)[1]


def argmin(tensor: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return extreme("argmin", "min", tensor, dim, keepdim)[1]


@Kernel
def _place(value: Block, place: Block, position: Block) -> Block:
    return np.where(place == position, value, 0)


def placed(values: Tensor, places: Tensor, axis: int, shape: Sizes) -> Tensor:
    """Zeros of `shape`, but for `values` at `places` along `axis`, where both have size one."""
    return _place(values, places, Index(axis - max(len(shape), 1)), shape=shape)


@Kernel
def _sort_keys(x: Block, *, largest: bool) -> Block:
    """Integers that rise in the wanted order, with NaN as the largest value and both zeros alike."""
    if x.dtype.kind == "f":
        bits = x.astype(np.float32).view(np.int32)
        x = np.where(x == x, np.where(bits < 0, -(bits & _PLACE_BITS), bits), _PLACE_BITS)
    return ~x if largest else x


def _topk(keys: Array, x: Array, axis: int, largest: bool, first: int, places: Array) -> None:
    """The places of the ranks from `first` on."""
    if axis != x.ndim - 1:
        keys, x, places = keys.swapaxes(axis, -1), x.swapaxes(axis, -1), places.swapaxes(axis, -1)
    if x.dtype == np.float64:  # whose last bits the keys lack
        places[...] = np.lexsort((-x if largest else x, keys))[..., first : first + places.shape[-1]]
    elif x.ndim > 1:
        in_parts(functools.partial(_rank_rows, first), keys, places, smallest=1 << 18)
    else:
        _rank_rows(first, keys, places)


def _one_by_one(keys: Array, places: Array) -> bool:
    """Find each row's least key and strike it out, again and again. False if a key may be taken for one struck out."""
    left, struck = keys.copy().reshape(-1, keys.shape[-1]), np.iinfo(keys.dtype).max
    rows = np.arange(len(left))
    for rank in range(places.shape[-1]):
        found = left.argmin(1)
        places[..., rank] = found.reshape(places.shape[:-1])
        least, left[rows, found] = left[rows, found], struck
    return bool(least.max() < struck)


def _rank_rows(first: int, keys: Array, places: Array) -> None:
    """Equal values keep their order: each key is joined with its place, which also lets NumPy sort plain integers."""
    stop, size = first + places.shape[-1], keys.shape[-1]
    if not first and 0 < stop <= FEW_RANKS and size >= 16 * stop and keys.size > 8192 and _one_by_one(keys, places):
        return
    joined = keys.astype(np.int64, "C")
    joined <<= 31
    joined |= np.arange(size)
    if size > SHORT_SORT and 0 < stop - first < size:
        joined.partition(stop - 1)
        joined = joined[..., :stop]
    if size <= SHORT_SORT or stop - first > 1:
        joined.sort()
    np.bitwise_and(joined[..., first:stop], _PLACE_BITS, places, casting="unsafe")


def _median(keys: Array, x: Array, axis: int, largest: bool, first: int, places: Array) -> None:
    """A NaN takes the place of the middle."""
    _topk(keys, x, axis, largest, first, places)
    if x.dtype.kind not in "iu" and _PLACE_BITS in extremes(keys):
        is_nan = keys == _PLACE_BITS
        np.copyto(places, is_nan.argmax(axis, keepdims=True), "unsafe", is_nan.any(axis, keepdims=True))


@planner
def _plan_ranks(spec: Spec, k: int, dim: int, largest: bool, function: Any) -> tuple[Spec, int, Plan, Plan]:
    """The tensor with an axis, that axis, and the plans of its keys and of the choice among them."""
    rows = spec.with_an_axis()
    shape, axis = rows.shape, normalize_dim("topk", dim, len(rows.shape))
    if not 0 <= k <= shape[axis]:
        raise ValueError(f"topk: k is {k}, but dim {dim} of shape {spec.shape} allows 0 to {shape[axis]}")
    keys = plan_kernel(_sort_keys.definition, rows, largest=largest, dtype=UINT32 if spec.dtype is UINT32 else INT32)
    places = make_spec((*shape[:axis], k, *shape[axis + 1 :]), INT32, spec.layout)
    return rows, axis, keys, plan_host(function, ((keys.results or keys.outputs)[0], rows), (places,), quiet=False)


def _ranked(function: Any, tensor: Tensor, first: int, k: int, dim: int, largest: bool) -> Tensor:
    spec, axis, of_keys, choice = _plan_ranks(tensor.spec, k, dim, largest, function)
    rows = view_of(tensor, spec)
    (places,) = launch(choice, (launch(of_keys, (rows,))[0], rows, axis, largest, first))
    return places if tensor.spec.shape or not k else view_reshape(places, ())


def top_places(tensor: Tensor, k: int, dim: int = -1, largest: bool = True) -> Tensor:
    """The INT32 places of the `k` largest or smallest elements along `dim`, in that order."""
    return _ranked(_topk, tensor, 0, k, dim, bool(largest))


def place_of_rank(tensor: Tensor, rank: int, dim: int, nan_wins: bool) -> Tensor:
    """Where the element lies that `rank` others along `dim` come before, or if `nan_wins` the first NaN."""
    return _ranked(_median if nan_wins else _topk, tensor, rank, 1, dim, False)


def topk(tensor: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    places = top_places(tensor, k, dim, largest)
    return take(tensor, dim, places), places


def _search(row: Array, side: Any, values: Array, out: Array) -> None:
    out[...] = row.searchsorted(values, side)


def _searchsorted(rows: Array, values: Array, right: bool, out: Array) -> None:
    side = "right" if right else "left"
    if rows.ndim == 1:
        in_parts(functools.partial(_search, rows, side), values, out)
    else:
        for at in np.ndindex(rows.shape[:-1]):
            _search(rows[at], side, values[at], out[at])


@planner
def _plan_search(rows: Spec, values: Spec) -> Plan:
    if not rows.shape or (len(rows.shape) > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise ValueError(
            f"searchsorted: shape {rows.shape} must be a vector's, or {values.shape} but for the last axis"
        )
    return plan_host(_searchsorted, (rows, values), (make_spec(values.shape, INT32),), quiet=False)


def searchsorted(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    return launch(_plan_search(rows.spec, values.spec), (rows, values, right))[0]
