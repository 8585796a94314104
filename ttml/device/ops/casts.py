"""Casts as a user asks for them: nothing wraps around."""

import numpy as np

from ttml.device.dtypes import FLOATS, NUMPY_INTEGERS, Array, DataType
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.transfer import check_fits
from ttml.device.spec import make_spec
from ttml.device.tensor import Tensor


def _to_integer(x: Array, dtype: DataType, out: Array) -> None:
    check_fits("to", x, dtype)
    np.copyto(out, x, casting="unsafe")


def checked_cast(tensor: Tensor, dtype: DataType) -> Tensor:
    """`typecast`, raising if a value does not fit an integer `dtype`. Floats are cut toward zero."""
    if dtype in FLOATS or np.can_cast(tensor.spec.storage, NUMPY_INTEGERS[dtype]):
        return typecast(tensor, dtype)
    return run_on_host(_to_integer, (tensor, dtype), make_spec(tensor.shape, dtype, tensor.layout))[0]
