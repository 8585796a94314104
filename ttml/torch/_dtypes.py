"""PyTorch's dtypes, as the device's."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

import ttml
from ttml import DataType
from ttml.device import settings
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, NUMPY_INTEGERS


@dataclass(frozen=True)
class MissingDtype:
    """A dtype that a program may name and compare with, but that no tensor can have."""

    name: str
    advice: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


FLOAT64 = MissingDtype("float64", 'run with `--numerics float64`, or inside `with ttml.numerics("float64"):`')
FLOAT16 = MissingDtype("float16", "use torch.bfloat16")
INT8, INT16 = (MissingDtype(name, "use torch.int32") for name in ("int8", "int16"))

_OF_PYTHON_TYPES = {float: FLOAT64, int: ttml.int32, bool: ttml.bool}


def float64() -> DataType | MissingDtype:
    """Under `float64` numerics nothing is rounded, so float32 tensors are the doubles."""
    return ttml.float32 if settings.current().numerics == "float64" else FLOAT64


def checked_dtype(dtype: Any) -> Any:
    """The device's dtype for a `dtype=` argument, or None."""
    if dtype is None or type(dtype) is DataType:
        return dtype
    dtype = _OF_PYTHON_TYPES.get(dtype, dtype)
    dtype = float64() if dtype == FLOAT64 else dtype
    if isinstance(dtype, MissingDtype):
        raise TypeError(f"the device has no {dtype.name}; {dtype.advice}")
    if not isinstance(dtype, DataType):
        raise TypeError(f"{dtype!r} is not a dtype; give one such as torch.float32")
    return dtype


def get_default_dtype() -> DataType:
    return ttml.float32


def set_default_dtype(d: Any) -> None:
    if checked_dtype(d) is not ttml.float32:
        raise NotImplementedError(f"set_default_dtype: the default is always float32; convert with model.to({d!r})")


@functools.cache
def finfo(type: Any = ttml.float32) -> SimpleNamespace:
    limits = ml_dtypes.finfo(  # type: ignore[no-untyped-call]
        NUMPY_BFLOAT16 if type is ttml.bfloat16 else type.name if isinstance(type, MissingDtype) else _host(type)
    )
    names = "eps", "max", "min", "tiny", "smallest_normal", "resolution"
    return SimpleNamespace(bits=limits.bits, **{name: float(getattr(limits, name)) for name in names})


def iinfo(type: Any) -> Any:
    return np.iinfo(type.name if isinstance(type, MissingDtype) else _host(type))


def _host(dtype: DataType) -> Any:
    return np.float32 if dtype.is_floating_point else NUMPY_INTEGERS[dtype]
