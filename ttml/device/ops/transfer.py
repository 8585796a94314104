"""Moving values between the host and the device."""

from typing import Any

import numpy as np

from ttml.device.dtypes import BFLOAT16, FLOAT32, INT32, NUMPY_BFLOAT16, NUMPY_INTEGERS, UINT8, Array, DataType
from ttml.device.kernel_plan import working_float
from ttml.device.launch import allocate
from ttml.device.layout import DRAM, TILE, BufferType, Layout, tilize
from ttml.device.spec import make_spec
from ttml.device.tensor import Tensor

_DTYPE_OF = {NUMPY_BFLOAT16: BFLOAT16, np.dtype(bool): UINT8} | {host: each for each, host in NUMPY_INTEGERS.items()}


def dtype_of(array: Array) -> DataType:
    """The array's own dtype where the device has it; otherwise float32 for floats and int32 for integers."""
    if array.dtype not in _DTYPE_OF and array.dtype.kind not in "fiu":
        raise TypeError(f"from_numpy: the device has no {array.dtype}; give real numbers or booleans")
    return _DTYPE_OF.get(array.dtype) or (FLOAT32 if array.dtype.kind == "f" else INT32)


def check_fits(op: str, values: Array, dtype: DataType) -> None:
    """Refuse values that the integer `dtype` cannot hold."""
    host = NUMPY_INTEGERS[dtype]
    if values.size and not np.can_cast(values.dtype, host):
        limits = np.iinfo(host)
        for extreme in values.min(), values.max():
            if not limits.min - 1 < float(extreme) < limits.max + 1:
                raise OverflowError(f"{op}: {extreme} does not fit {dtype.name} ({limits.min} to {limits.max})")


def from_numpy(array: Any, dtype: DataType | None = None, layout: Layout = TILE, place: BufferType = DRAM) -> Tensor:
    """A copy of `array` on the device, rounded as ttnn rounds on the host."""
    array = np.asarray(array)
    source = dtype_of(array)
    tensor = allocate(make_spec(array.shape, dtype or source, layout, place))
    if tensor.dtype in NUMPY_INTEGERS:
        check_fits("from_numpy", array, tensor.dtype)
    with np.errstate(all="ignore"):
        if tensor.dtype is BFLOAT16 and tensor.spec.storage != np.float64:
            array = array.astype(np.float32, copy=False).astype(NUMPY_BFLOAT16)
        np.copyto(tensor.stored(), array, casting="unsafe")
    return tensor


def to_numpy(tensor: Tensor) -> Array:
    """A copy of the values. Floats come back as float32, or as float64 if made or read under those numerics."""
    stored = tensor.stored()
    floating = tensor.dtype.is_floating_point and stored.dtype != np.float64
    return stored.astype(working_float() if floating else stored.dtype, order="C")


def to_bytes(tensor: Tensor) -> bytes:
    """The tensor as the card holds it: tiles, faces and zero padding."""
    host = NUMPY_INTEGERS.get(tensor.dtype) or (NUMPY_BFLOAT16 if tensor.dtype is BFLOAT16 else np.dtype(np.float32))
    values = tensor.stored().astype(host)
    return (tilize(values) if tensor.layout is TILE else values).tobytes()
