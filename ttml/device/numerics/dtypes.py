"""The card's number formats, and how they combine."""

from enum import Enum, EnumType
from typing import Any, Self, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Block: TypeAlias = Any
"""A kernel's operand or result: rows by columns, one value for each row or column, or a number."""


class _ListsTtnnTypes(EnumType):
    @property
    def __members__(cls) -> Any:
        """Scripts loop over this to try each of ttnn's types, so BOOL is left out."""
        return {name: each for name, each in cls._member_map_.items() if name != "BOOL"}


class DataType(Enum, metaclass=_ListsTtnnTypes):
    """ttnn's data types, and BOOL. Calling one gives itself, so `x.dtype` and tt-train's `x.dtype()` both work."""

    BFLOAT16 = 0
    FLOAT32 = 1
    UINT32 = 2
    BFLOAT8_B = 3
    BFLOAT4_B = 4
    UINT8 = 5
    UINT16 = 6
    INT32 = 7
    INVALID = 8
    FP8_E4M3 = 10  # only a name: nothing computes in it
    BOOL = 9  # a mask, which the card holds as UINT8 zeros and ones

    __hash__ = object.__hash__  # Enum's own hash is Python code, and dtypes key every plan

    def __call__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    @property
    def is_floating_point(self) -> bool:
        return self in FLOATS


BFLOAT16, FLOAT32 = DataType.BFLOAT16, DataType.FLOAT32
BFLOAT8_B, BFLOAT4_B = DataType.BFLOAT8_B, DataType.BFLOAT4_B
INT32, UINT32, UINT16, UINT8 = DataType.INT32, DataType.UINT32, DataType.UINT16, DataType.UINT8
BOOL = DataType.BOOL

BLOCK_FLOATS = (BFLOAT4_B, BFLOAT8_B)
FLOATS = frozenset((*BLOCK_FLOATS, BFLOAT16, FLOAT32))
_NARROW_TO_WIDE = (BOOL, UINT8, UINT16, UINT32, INT32, *BLOCK_FLOATS, BFLOAT16, FLOAT32)

NUMPY_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NUMPY_INTEGERS: dict[DataType, np.dtype[Any]] = {
    INT32: np.dtype(np.int32),
    UINT32: np.dtype(np.uint32),
    UINT16: np.dtype(np.uint16),
    UINT8: np.dtype(np.uint8),
    BOOL: np.dtype(np.uint8),
}

TILE_VALUES = 32 * 32
TILE_BYTES = {
    DataType.FLOAT32: 4096,
    DataType.INT32: 4096,
    DataType.UINT32: 4096,
    DataType.BFLOAT16: 2048,
    DataType.UINT16: 2048,
    DataType.BFLOAT8_B: 1088,
    DataType.UINT8: 1024,
    DataType.BOOL: 1024,
    DataType.BFLOAT4_B: 576,
}


def promote(*dtypes: DataType) -> DataType:
    """The dtype of an elementwise result: the widest, with any float above every integer."""
    return max(dtypes, key=_NARROW_TO_WIDE.index)


def as_float32(values: Array) -> Array:
    """Stored values, widened bit for bit."""
    if values.dtype == NUMPY_BFLOAT16:
        return np.asarray(values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def store_exactly(storage: Array, values: Array) -> None:
    """Write float32 `values` that need no rounding. A cast to bfloat16 would lose the payloads of NaNs."""
    if storage.dtype == NUMPY_BFLOAT16:
        storage, values = storage.view(np.uint16), values.view(np.uint32) >> 16
    np.copyto(storage, values, casting="unsafe")
