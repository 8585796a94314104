"""Ops that depend on the order along one axis: the place of an extreme, sorting and running sums."""

import numpy as np

from ttml.device.dtypes import FLOAT32, FLOATS, INT32, NUMPY_BFLOAT16, Array
from ttml.device.kernel import COLUMN, Kernel
from ttml.device.kernel_plan import Index
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.indexing import gather
from ttml.device.ops.transfer import check_fits
from ttml.device.ops.views import regroup, transpose
from ttml.device.settings import planner
from ttml.device.spec import make_spec
from ttml.device.strides import Sizes, normalize_dim
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block

LONG_SCAN = 4096  # beyond this many terms a running sum is kept in float64, since its errors pile up in one line


@Kernel
def _arg_extreme(x: Block, column: Block, *, method: str) -> tuple[Block, Block]:
    """The first of equal extremes wins, and NaN beats everything."""
    extreme = getattr(x, method)(axis=-1, keepdims=True)
    return extreme, np.where((x == extreme) | (x != x), column, np.iinfo(np.int32).max).min(axis=-1, keepdims=True)


@planner
def _plan_extreme(name: str, shape: Sizes, dim: int | None, keepdim: bool) -> tuple[int | None, Sizes]:
    axis = None if dim is None else normalize_dim(name, dim, len(shape))
    gone = [axis in (None, number) for number in range(len(shape))]
    if any(reduced and not size for reduced, size in zip(gone, shape, strict=True)):
        raise ValueError(f"{name}: shape {shape} has no elements along dim {dim} to choose from")
    result = tuple(1 if reduced else size for reduced, size in zip(gone, shape, strict=True) if keepdim or not reduced)
    return axis if len(shape) > 1 else None, result


def extreme(name: str, method: str, tensor: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The "max" or "min" along `dim`, and its INT32 place. With None the tensor is read as flat."""
    axis, shape = _plan_extreme(name, tensor.spec.shape, dim, keepdim)
    rows = regroup(tensor, (tensor.spec.size,)) if axis is None else transpose(tensor, axis, -1)
    found = _arg_extreme.several(rows, COLUMN, method=method, dtype=(tensor.spec.dtype, INT32))
    values, places = (regroup(each if axis is None else transpose(each, axis, -1), shape) for each in found)
    return values, places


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


def _sortable(x: Array, largest: bool) -> Array:
    """Keys that rise in the wanted order, with NaN as the largest value."""
    if x.dtype.kind in "iu":
        return ~x if largest else x
    x = np.where(x == x, x + 0, np.nan).astype(np.float32 if x.dtype == NUMPY_BFLOAT16 else x.dtype, copy=False)
    bits = x.view(f"i{x.itemsize}")
    keys: Array = bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max)
    return ~keys if largest else keys


def _topk(x: Array, axis: int, largest: bool, places: Array) -> None:
    """Equal values keep their order: each key is joined with its place, which also lets NumPy sort plain integers."""
    keys, places = _sortable(np.moveaxis(x, axis, -1), largest), np.moveaxis(places, axis, -1)
    count, size = places.shape[-1], keys.shape[-1]
    if keys.itemsize == 8:
        places[...] = keys.argsort(kind="stable")[..., :count]
        return
    joined = keys.astype(np.int64, order="C")
    joined <<= 31
    joined |= np.arange(size)
    if 0 < count < size:
        joined.partition(count - 1)
    places[...] = np.sort(joined[..., :count]) & (2**31 - 1)


def top_places(tensor: Tensor, k: int, dim: int = -1, largest: bool = True) -> Tensor:
    """The INT32 places of the `k` largest or smallest elements along `dim`, in that order."""
    shape = tensor.shape or (1,)
    axis = normalize_dim("topk", dim, len(shape))
    if not 0 <= k <= shape[axis]:
        raise ValueError(f"topk: k is {k}, but dim {dim} of shape {tensor.shape} allows 0 to {shape[axis]}")
    spec = make_spec((*shape[:axis], k, *shape[axis + 1 :]), INT32, tensor.layout)
    (places,) = run_on_host(_topk, (regroup(tensor, shape), axis, largest), spec)
    return places if tensor.shape or not k else regroup(places, ())


def topk(tensor: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    places = top_places(tensor, k, dim, largest)
    return gather(tensor, dim, places), places


def _cumsum(x: Array, axis: int, reverse: bool, out: Array) -> None:
    x, out = (np.flip(each, axis) if reverse else each for each in np.atleast_1d(x, out))
    if out.dtype.kind != "f":
        sums = np.cumsum(x, axis, np.int64)
        check_fits("cumsum", sums, INT32)
        out[...] = sums
    else:
        np.cumsum(x, axis, np.float64 if x.shape[axis] > LONG_SCAN else out.dtype, out)


def cumsum(tensor: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """Running sums, from the far end if `reverse`. Each is rounded once."""
    axis = normalize_dim("cumsum", dim, len(tensor.shape))
    floating = tensor.dtype in FLOATS
    spec = make_spec(tensor.shape, FLOAT32 if floating else INT32, tensor.layout)
    (sums,) = run_on_host(_cumsum, (tensor, axis, reverse), spec)
    return typecast(sums, tensor.dtype) if floating else sums
