"""tt-train's rules for moving between NumPy arrays and tensors."""

import operator
from enum import Enum
from typing import Any, Protocol

import numpy as np

from ttml import device
from ttml.device import settings
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, INT32, NUMPY_BFLOAT16, UINT32, Array
from ttml.device.ops import copies, creation, transfer

_HOST_TYPES: dict[device.DataType, np.dtype[Any]] = {
    FLOAT32: np.dtype(np.float32),
    BFLOAT16: NUMPY_BFLOAT16,
    INT32: np.dtype(np.int32),
    UINT32: np.dtype(np.uint32),
}


class PreferredPrecision(Enum):
    """How to read a float tensor: as bfloat16, as float32, or as it is stored."""

    HALF = 0
    FULL = 1
    NATIVE = 2


class Mapper(Protocol):
    """Spreads an array over the cards of a mesh."""

    def distribute(self, array: Array, dtype: device.DataType, layout: device.Layout, /) -> device.Tensor: ...


class Composer(Protocol):
    """Joins what the cards of a mesh hold into one array."""

    def compose(self, tensor: device.Tensor, /) -> Array: ...


def in_precision(value: device.Tensor, precision: PreferredPrecision) -> device.Tensor:
    if PreferredPrecision(precision) is PreferredPrecision.NATIVE or not value.dtype.is_floating_point:
        return value
    return copies.typecast(value, BFLOAT16 if precision is PreferredPrecision.HALF else FLOAT32)


def _check_target(op: str, dtype: device.DataType | None) -> None:
    if dtype is not None and dtype not in _HOST_TYPES:
        raise TypeError(f"{op}: unsupported new_type {dtype!r}; use one of {', '.join(map(repr, _HOST_TYPES))}")


def upload(array: Array, layout: device.Layout, dtype: device.DataType | None, mapper: Mapper | None) -> device.Tensor:
    unrounded = settings.current().numerics == "float64"
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: got a {type(array).__name__}; give a NumPy array, or use ttml.tensor()")
    if array.dtype not in _HOST_TYPES.values() and not (unrounded and array.dtype == np.float64):
        raise TypeError(
            f"from_numpy: unsupported dtype {array.dtype}; cast the array to float32, bfloat16, int32 or uint32, "
            "or use ttml.tensor()"
        )
    if not isinstance(layout, device.Layout):
        raise TypeError(f"from_numpy: the second argument is the layout, not {layout!r}; pass a dtype as new_type=")
    _check_target("from_numpy", dtype)
    dtype = dtype or transfer.dtype_of(array)
    return transfer.from_numpy(array, dtype, layout) if mapper is None else mapper.distribute(array, dtype, layout)


def from_sizes_or_data(dtype: device.DataType, *given: Any) -> device.Tensor:
    """The rule of PyTorch's older constructors: whole numbers or a shape give zeros, and anything else is data."""
    first = given[0] if given else 0
    if len(given) != 1 or isinstance(first, int | np.integer):
        return creation.full(tuple(map(operator.index, given or [0])), 0, dtype)
    if getattr(first, "requires_grad", False):
        raise TypeError("Tensor: a copy of this tensor would cut its gradient; use it as it is, or detach() it")
    if isinstance(first, device.Shape):
        return creation.full(first, 0, dtype)
    return transfer.from_numpy(np.asarray(first), dtype)


def download(
    value: device.Tensor,
    dtype: device.DataType | None,
    composer: Composer | None,
    precision: PreferredPrecision | None,
) -> Array:
    _check_target("to_numpy", dtype)
    if precision is not None:
        value = in_precision(value, precision)
        dtype = dtype or (BFLOAT16 if value.dtype is BFLOAT16 else None)
    array = value.to_numpy() if composer is None else composer.compose(value)
    if dtype in (INT32, UINT32):
        transfer.check_fits("to_numpy", array, dtype)
    return array if dtype is None else array.astype(_HOST_TYPES[dtype], copy=False)
