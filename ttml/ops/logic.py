"""Comparisons, logic and choices."""

import math
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.kernels import Differentiable
from ttml.autograd.recording import wrap
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BFLOAT16, BOOL, FLOAT32, FLOATS, INT32, NUMPY_BFLOAT16, promote
from ttml.device.ops import logic
from ttml.device.ops.casts import checked_cast, same_signedness
from ttml.device.tensor.strides import broadcast_shapes
from ttml.ops.operands import Operand, as_element, fits, pair, raw, raw_or_number

__all__ = [
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "eq",
    "ge",
    "gt",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "masked_fill",
    "ne",
    "where",
]


def _comparable(number: Any, x: Any) -> Any:
    """A number as `x` would hold it, so that a bfloat16 0.1 equals 0.1, and -1 is below every unsigned value."""
    if type(number) is device.Tensor or type(x) is not device.Tensor:
        return number
    if x.spec.dtype is BFLOAT16 and x.spec.storage.itemsize < 8:
        return float(NUMPY_BFLOAT16.type(float(number)))
    if x.spec.dtype in FLOATS:
        return float(number)
    return math.copysign(math.inf, number) if type(number) is int and not fits(number, x.spec.dtype) else number


def _compared(op: str, kernel: device.Kernel, input: Operand, other: Operand) -> Tensor:
    x, y = raw_or_number(op, input), raw_or_number(op, other)
    if type(x) is not device.Tensor or type(y) is not device.Tensor:
        x, y = _comparable(x, y), _comparable(y, x)
    return wrap(kernel.binary(x, y))


def eq(input: Operand, other: Operand) -> Tensor:
    """input == other."""
    return _compared("eq", logic.eq, input, other)


def ne(input: Operand, other: Operand) -> Tensor:
    """input != other."""
    return _compared("ne", logic.ne, input, other)


def lt(input: Operand, other: Operand) -> Tensor:
    """input < other."""
    return _compared("lt", logic.lt, input, other)


def le(input: Operand, other: Operand) -> Tensor:
    """input <= other."""
    return _compared("le", logic.le, input, other)


def gt(input: Operand, other: Operand) -> Tensor:
    """input > other."""
    return _compared("gt", logic.gt, input, other)


def ge(input: Operand, other: Operand) -> Tensor:
    """input >= other."""
    return _compared("ge", logic.ge, input, other)


def logical_and(input: Operand, other: Operand) -> Tensor:
    """Whether both are nonzero."""
    return _compared("logical_and", logic.logical_and, input, other)


def logical_or(input: Operand, other: Operand) -> Tensor:
    """Whether either is nonzero."""
    return _compared("logical_or", logic.logical_or, input, other)


def logical_xor(input: Operand, other: Operand) -> Tensor:
    """Whether exactly one is nonzero."""
    return _compared("logical_xor", logic.logical_xor, input, other)


def logical_not(input: Operand) -> Tensor:
    """Whether each element is zero."""
    return Tensor(logic.logical_not(raw("logical_not", input)))


def isnan(input: Operand) -> Tensor:
    """Whether each element is NaN."""
    return Tensor(logic.isnan(raw("isnan", input)))


def isinf(input: Operand) -> Tensor:
    """Whether each element is infinite."""
    return Tensor(logic.isinf(raw("isinf", input)))


def isfinite(input: Operand) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return Tensor(logic.isfinite(raw("isfinite", input)))


def _integer(op: str, x: Any) -> Any:
    if x.spec.dtype in FLOATS if type(x) is device.Tensor else isinstance(x, float):
        raise TypeError(f"{op}: {x} is a float; give integers or masks, with each comparison in parentheses")
    return x


def _bitwise(op: str, kernel: device.Kernel, input: Operand, other: Operand) -> Tensor:
    x, y = same_signedness(*pair(op, input, other))
    return wrap(kernel.binary(_integer(op, x), _integer(op, y)))


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """The bitwise and of integers or masks."""
    return _bitwise("bitwise_and", logic.bitwise_and, input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """The bitwise or of integers or masks."""
    return _bitwise("bitwise_or", logic.bitwise_or, input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """The bitwise xor of integers or masks."""
    return _bitwise("bitwise_xor", logic.bitwise_xor, input, other)


def bitwise_not(input: Operand) -> Tensor:
    """The complement of an integer, or the opposite of a mask."""
    return Tensor(logic.bitwise_not(_integer("bitwise_not", raw("bitwise_not", input))))


_WHERE = Differentiable(
    logic.where,
    a=lambda grad, condition: np.where(condition != 0, grad, 0),
    b=lambda grad, condition: np.where(condition != 0, 0, grad),
)


def where(condition: Operand, input: Operand, other: Operand) -> Tensor:
    """input where the condition is nonzero, and other elsewhere."""
    chosen = raw("where", condition)
    x, y = same_signedness(*pair("where", input, other))
    tensors = [each.spec.dtype for each in (x, y) if type(each) is device.Tensor]
    if float in (type(x), type(y)) and not any(dtype in FLOATS for dtype in tensors):
        tensors.append(FLOAT32)
    elif int in (type(x), type(y)) and set(tensors) <= {BOOL}:
        tensors.append(INT32)
    dtype = promote(BOOL, *tensors)  # not the condition's
    return _WHERE((None, input, other), (chosen, x, y), dtype=dtype)


def masked_fill(input: Operand, mask: Operand, value: Operand) -> Tensor:
    """value where the mask is nonzero, in input's shape and dtype."""
    x, chosen, filler = raw("masked_fill", input), raw("masked_fill", mask), raw_or_number("masked_fill", value)
    shape, dtype = x.spec.shape, x.spec.dtype
    if chosen.spec.shape != shape and broadcast_shapes("masked_fill", shape, chosen.shape) != shape:
        raise ValueError(f"masked_fill: a mask of shape {chosen.shape} does not broadcast to shape {shape}")
    if isinstance(filler, device.Tensor):
        filler = checked_cast(filler, dtype)
    else:
        filler = as_element("masked_fill", filler, dtype)
    return _WHERE((None, value, input), (chosen, filler, x), dtype=dtype)
