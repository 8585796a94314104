"""New tensors. Floats are float32 and integers int32, unless `dtype` says otherwise."""

import math
import operator
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.recording import new_leaf
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BOOL, FLOAT32, INT32, DataType
from ttml.device.ops import creation
from ttml.device.ops.copies import standalone
from ttml.device.ops.transfer import from_numpy, from_python
from ttml.device.ops.views import to_layout
from ttml.device.tensor.layout import TILE, Layout
from ttml.ops.operands import Operand, Size, as_element, check_number, raw_or_number, sizes, stored
from ttml.ops.views import to

__all__ = ["arange", "eye", "full", "full_like", "linspace", "ones", "ones_like", "tensor", "zeros", "zeros_like"]


def tensor(data: Any, dtype: DataType | None = None, *, requires_grad: bool = False, layout: Layout = TILE) -> Tensor:
    """A new leaf with a copy of a number, nested lists, an array or a Tensor."""
    if isinstance(data, (Tensor, device.Tensor)):
        return new_leaf(to_layout(standalone(to(data, dtype or data.dtype).value), layout), requires_grad)
    if layout is TILE and (packed := from_python(data, dtype)):
        return new_leaf(packed, requires_grad)
    array = np.asarray(data)
    if array.dtype.kind not in "biufV":
        raise TypeError(f"tensor: the data makes an array of {array.dtype}; give real numbers that fit, or booleans")
    return new_leaf(from_numpy(array, dtype, layout), requires_grad)


def _dtype_of(number: float) -> DataType:
    return BOOL if isinstance(number, bool) else INT32 if isinstance(number, int) else FLOAT32


def _number(op: str, value: Any) -> Any:
    if type(value) is int or type(value) is float:
        return value
    number = raw_or_number(op, value)
    return number.item() if isinstance(number, device.Tensor) else number


def full(size: Size, fill_value: float, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """One value everywhere, whose type decides the dtype."""
    value = _number("full", fill_value)
    dtype = dtype or _dtype_of(value)
    return new_leaf(creation.full(sizes([size]), as_element("full", value, dtype), dtype), requires_grad)


def zeros(*size: Size, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros."""
    return new_leaf(creation.full(sizes(size), 0, dtype or FLOAT32), requires_grad)


def ones(*size: Size, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Ones."""
    return new_leaf(creation.full(sizes(size), 1, dtype or FLOAT32), requires_grad)


def full_like(
    input: Operand, fill_value: float, *, dtype: DataType | None = None, requires_grad: bool = False
) -> Tensor:
    """One value, in another tensor's shape and dtype."""
    spec = stored("full_like", input).spec
    value = as_element("full", _number("full", fill_value), dtype := dtype or spec.dtype)
    return new_leaf(creation.full(spec.sizes, value, dtype), requires_grad)


def zeros_like(input: Operand, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros, in another tensor's shape and dtype."""
    spec = stored("zeros_like", input).spec
    return new_leaf(creation.full(spec.shape, 0, dtype or spec.dtype), requires_grad)


def ones_like(input: Operand, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Ones, in another tensor's shape and dtype."""
    spec = stored("ones_like", input).spec
    return new_leaf(creation.full(spec.shape, 1, dtype or spec.dtype), requires_grad)


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DataType | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """From `start` up to, but without, `end`. One argument is the end."""
    start, end = (0, _number("arange", start)) if end is None else (_number("arange", start), _number("arange", end))
    step = _number("arange", step)
    if not (step and 0 <= (end - start) / step < 2**31):
        raise ValueError(f"arange: steps of {step} do not lead from {start} to {end} in under 2**31 elements")
    count = math.ceil((end - start) / step)
    whole = isinstance(start + end + step, int)
    dtype = dtype or (INT32 if whole else FLOAT32)
    for extreme in start, start + step * max(count - 1, 0):
        check_number("arange", extreme, dtype)
    first, stride = (start, step) if whole and dtype is INT32 else (float(start), float(step))
    return new_leaf(creation.progression(count, first, stride, dtype), requires_grad)


def linspace(
    start: float, end: float, steps: int, *, dtype: DataType | None = None, requires_grad: bool = False
) -> Tensor:
    """Evenly spaced values, with both ends."""
    start, end, steps, dtype = float(start), float(end), operator.index(steps), dtype or FLOAT32
    check_number("linspace", start, dtype)
    check_number("linspace", end, dtype)
    return new_leaf(creation.progression(steps, start, (end - start) / max(steps - 1, 1), dtype), requires_grad)


def eye(n: int, m: int | None = None, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Ones on the diagonal of an n by m matrix."""
    rows, columns = sizes((n, n if m is None else m))
    return new_leaf(creation.eye(rows, columns, dtype or FLOAT32), requires_grad)
