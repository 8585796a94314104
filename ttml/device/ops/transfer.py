"""Moving values between the host and the device."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.card.pages import TILE_BYTES, TILE_VALUES
from ttml.device.kernels.lower import working_float
from ttml.device.numerics import block_floats
from ttml.device.numerics.dtypes import (
    BFLOAT16,
    BLOCK_FLOATS,
    BOOL,
    FLOAT32,
    INT32,
    NUMPY_BFLOAT16,
    NUMPY_INTEGERS,
    Array,
    DataType,
    as_float32,
    store_exactly,
)
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import DRAM, TILE, BufferType, Layout, tilize, untilize
from ttml.device.tensor.spec import Spec, make_spec

_DTYPE_OF = {host: each for each, host in NUMPY_INTEGERS.items() if each is not BOOL}
_DTYPE_OF |= {NUMPY_BFLOAT16: BFLOAT16, np.dtype(bool): BOOL}
LIMITS = {dtype: (int(np.iinfo(host).min), int(np.iinfo(host).max)) for dtype, host in NUMPY_INTEGERS.items()}
"""The least and the greatest value of each integer dtype."""


def dtype_of(array: Array) -> DataType:
    """The array's own dtype where the device has it; otherwise float32 for floats and int32 for integers."""
    if own := _DTYPE_OF.get(array.dtype):
        return own
    if (kind := array.dtype.kind) not in "fiu":
        raise TypeError(f"from_numpy: the device has no {array.dtype}; give real numbers or booleans")
    return FLOAT32 if kind == "f" else INT32


def extremes(values: Array) -> tuple[Any, ...]:
    """The least and the greatest value, or NaN, if there are any. `min` and `max` are slower to start."""
    return (values.item(values.argmin()), values.item(values.argmax())) if values.size else ()


def check_fits(op: str, values: Array, dtype: DataType) -> None:
    """Refuse values that the integer `dtype` cannot hold."""
    least, greatest = LIMITS[dtype]
    for extreme in extremes(values):
        if not least - 1 < extreme < greatest + 1:
            raise OverflowError(f"{op}: {extreme} does not fit {dtype.name} ({least} to {greatest})")


def _checked_spec(op: str, shape: Sequence[int], dtype: DataType, layout: Layout, place: BufferType) -> Spec:
    if layout is not TILE and dtype in BLOCK_FLOATS:
        raise ValueError(f"{op}: {dtype.name} exists only in tiles, not in {layout.name}; use Layout.TILE")
    return make_spec(tuple(shape), dtype, layout, place)


def _to_bfloat16(array: Array, out: Array | None = None) -> Array:
    """Ties go to even, and every NaN becomes the positive quiet one."""
    if array.dtype == NUMPY_BFLOAT16:
        return array
    array = array.astype(np.float32, copy=False)
    rounded = np.empty(array.shape, NUMPY_BFLOAT16) if out is None else out
    np.copyto(rounded, array, casting="unsafe")
    if np.isnan(array.max(initial=0)):
        rounded[np.isnan(array)] = np.nan
    return rounded


@np.errstate(all="ignore")
def _round(array: Array, dtype: DataType, stored: Array) -> None:
    rounds = stored.dtype != np.float64
    if rounds and dtype in BLOCK_FLOATS:
        store_exactly(stored, block_floats.rounded(array, dtype, on_host=True))
    elif stored.dtype == NUMPY_BFLOAT16:
        _to_bfloat16(array, stored)
    else:
        np.copyto(stored, _to_bfloat16(array) if rounds and dtype is BFLOAT16 else array, casting="unsafe")


@planner
def _plan_upload(
    shape: tuple[int, ...], given: np.dtype[Any], dtype: DataType | None, layout: Layout, place: BufferType
) -> tuple[Spec, bool]:
    """The tensor's spec, and whether it holds the values as they are."""
    source = dtype_of(np.empty(0, given))
    spec = _checked_spec("from_numpy", shape, dtype or source, layout, place)
    return spec, given == spec.storage and spec.dtype is source


def from_numpy(array: Any, dtype: DataType | None = None, layout: Layout = TILE, place: BufferType = DRAM) -> Tensor:
    """A copy of `array` on the device, rounded as ttnn rounds on the host."""
    array = np.asarray(array)
    spec, is_exact = _plan_upload(array.shape, array.dtype, dtype, layout, place)
    tensor, dtype = allocate(spec), spec.dtype
    if special and current_device.dry:
        return tensor
    stored = tensor.stored()
    if is_exact:
        stored[...] = array
    elif dtype is BOOL:
        stored[...] = array != 0
    elif dtype in NUMPY_INTEGERS:
        check_fits("from_numpy", array, dtype)
        stored[...] = array
    else:
        _round(array, dtype, stored)
    tensor.buffer.uploaded = True
    return tensor


@planner
def _plan_numbers(count: int | None, kind: type, dtype: DataType | None) -> tuple[Spec, Any] | None:
    """The spec of so many numbers of one type, or of a single one, and what packs them as they are stored."""
    own = {int: INT32, float: FLOAT32}.get(kind)
    if own is None or dtype not in (None, own):
        return None
    spec = make_spec(() if count is None else (count,), own)
    return spec, struct.Struct(f"={spec.size}{spec.storage.char}").pack


def from_python(data: Any, dtype: DataType | None) -> Tensor | None:
    """`from_numpy` for a number, or a flat list or tuple of ints or of floats, in half the time. Or else None."""
    if type(data) is not list and type(data) is not tuple:
        plan, data = _plan_numbers(None, type(data), dtype), (data,)
    else:
        kinds = set(map(type, data))
        plan = _plan_numbers(len(data), kinds.pop(), dtype) if len(kinds) == 1 else None
    if plan is None or special:
        return None
    try:
        packed = plan[1](*data)
    except (struct.error, OverflowError):  # `from_numpy` says which does not fit
        return None
    tensor = allocate(plan[0])
    buffer = tensor.buffer
    buffer.memory[: len(packed)], buffer.uploaded = packed, True
    return tensor


def to_numpy(tensor: Tensor) -> Array:
    """A copy of the values. Floats come back as float32, or as float64 if made or read under those numerics."""
    stored = tensor.stored()
    if tensor.spec.dtype is BOOL:
        return stored.astype(np.bool_, order="C")
    floating = tensor.spec.is_float and stored.itemsize < 8
    return stored.astype(working_float() if floating else stored.dtype, order="C")


def _element(dtype: DataType) -> np.dtype[Any]:
    """One value in the card's memory, which is little-endian."""
    host = NUMPY_INTEGERS.get(dtype) or np.dtype(np.uint16 if dtype is BFLOAT16 else np.float32)
    return host.newbyteorder("<")


def to_bytes(tensor: Tensor) -> bytes:
    """The tensor as the card holds it: tiles, faces, zero padding and shared exponents."""
    dtype, values = tensor.dtype, tensor.stored()
    if dtype is BFLOAT16 and values.dtype == np.float64:
        values = _to_bfloat16(values)
    values = as_float32(values) if dtype.is_floating_point else values
    if dtype in BLOCK_FLOATS:
        return block_floats.encode(tilize(values), dtype)
    values = tilize(values) if tensor.layout is TILE else values.ravel()
    return (values.view(np.uint32) >> 16 if dtype is BFLOAT16 else values).astype(_element(dtype)).tobytes()


def from_bytes(
    data: bytes, shape: Sequence[int], dtype: DataType, layout: Layout = TILE, place: BufferType = DRAM
) -> Tensor:
    """The inverse of `to_bytes`, given the tensor's logical shape. What the padding holds is ignored."""
    spec = make_spec(tuple(shape), dtype, layout, place)
    given, needed = memoryview(data).nbytes, math.prod(spec.padded_shape) * TILE_BYTES[dtype] // TILE_VALUES
    if given != needed:
        raise ValueError(
            f"from_bytes: got {given} bytes, but shape {spec.shape} of {dtype.name} in {layout.name} takes {needed}"
        )
    tensor = allocate(_checked_spec("from_bytes", shape, dtype, layout, place))
    if current_device.dry:
        return tensor
    flat = block_floats.decode(data, dtype) if dtype in BLOCK_FLOATS else np.frombuffer(data, _element(dtype))
    if dtype is BFLOAT16:
        flat = (flat.astype(np.uint32) << 16).view(np.float32)
    elif dtype is BOOL:
        flat = flat != 0
    store_exactly(tensor.stored(), untilize(flat, spec.shape) if layout is TILE else flat.reshape(spec.shape))
    return tensor
