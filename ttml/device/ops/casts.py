"""Casts and integer results as a user asks for them: nothing wraps around."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.numerics.dtypes import BOOL, FLOATS, INT32, NUMPY_INTEGERS, UINT32, Array, DataType, promote
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.transfer import LIMITS, check_fits, extremes
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec

FEW = 20_000  # results that are quicker to work out again than to bound
_EXTREME_AT_THE_ENDS = (np.add, np.subtract, np.multiply, np.negative, np.absolute)  # of their operands' ranges


def _to_integer(x: Array, dtype: DataType, out: Array) -> None:
    check_fits("to", x, dtype)
    np.copyto(out, x, casting="unsafe")


def _overflow_check(op: str, function: np.ufunc, dtype: DataType, result: Array, *operands: Array | int) -> None:
    if result.size > FEW and function in _EXTREME_AT_THE_ENDS:
        ends = np.meshgrid(*(extremes(np.asarray(each)) for each in operands))
        least, greatest = extremes(function(*ends, dtype=np.float64))
        if LIMITS[dtype][0] <= least and greatest <= LIMITS[dtype][1]:
            return
    check_fits(op, np.asarray(function(*operands, dtype=np.float64)), dtype)


def check_overflow(op: str, result: Tensor, function: np.ufunc, *operands: Tensor | float) -> Tensor:
    """`result`, which is `function` of `operands`. An integer that overflowed raises, except under `hardware`."""
    dtype = result.spec.dtype
    if dtype in NUMPY_INTEGERS and dtype is not BOOL and settings.current().numerics != "hardware":
        run_on_host(_overflow_check, (op, function, dtype, result, *operands))
    return result


def same_signedness(*operands: Any) -> Sequence[Any]:
    """The operands of an op that only chooses among values. Beside INT32, a UINT32 is cast, and raises if too large."""
    dtypes = [each.spec.dtype if type(each) is Tensor else None for each in operands]
    if UINT32 not in dtypes or promote(*filter(None, dtypes)) is not INT32:
        return operands
    return [
        checked_cast(each, INT32) if dtype is UINT32 else each for each, dtype in zip(operands, dtypes, strict=True)
    ]


def checked_cast(tensor: Tensor, dtype: DataType) -> Tensor:
    """`typecast`, raising if a value does not fit an integer `dtype`. Floats are cut toward zero."""
    if dtype is tensor.spec.dtype:
        return tensor
    if dtype in FLOATS or dtype is BOOL or np.can_cast(tensor.spec.storage, NUMPY_INTEGERS[dtype]):
        return typecast(tensor, dtype)
    return run_on_host(_to_integer, (tensor, dtype), make_spec(tensor.shape, dtype, tensor.layout))[0]
