"""What an op accepts in place of a Tensor. `raw` is the one way to unwrap an operand; the rest are built on it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ttml import device
from ttml.autograd.graph import Linear, RawFunction
from ttml.autograd.recording import needs_grad, record_unary
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BOOL, FLOATS, INT32, Array, DataType
from ttml.device.ops.transfer import LIMITS, from_numpy
from ttml.device.settings import special

Operand: TypeAlias = "Tensor | device.Tensor | Array | np.generic | Sequence[Any] | float"
Raw: TypeAlias = "device.Tensor | float"

Size = int | Sequence[int]
RawOp = Callable[..., device.Tensor]

_READY = frozenset((float, int, device.Tensor))
_PLAIN_NUMBERS = (float, int)
_OPERANDS = (Tensor, int, float, device.Tensor, np.ndarray, np.number, np.bool_)


def is_operand(value: Any) -> bool:
    return isinstance(value, _OPERANDS)


def raw_or_number(op: str, operand: Any) -> Any:
    """A number stays one, so that it widens nothing. An array is uploaded, as a constant."""
    if isinstance(operand, Tensor):
        return operand.get_value() if special else operand.value
    if type(operand) in _READY:
        return operand
    if isinstance(getattr(operand, "tensor", None), Tensor):
        raise TypeError(f"{op}: an operand is a {type(operand).__name__}; pass its .tensor")
    array = np.asarray(operand)
    if array.dtype.kind not in "biufV":
        raise TypeError(f"{op}: an operand is a {type(operand).__name__}; give a Tensor, a number or an array of them")
    return from_numpy(array) if array.ndim else array.item()


def raw(op: str, operand: Any) -> device.Tensor:
    if isinstance(operand, Tensor):
        return operand.get_value() if special else operand.value  # only `hardware` numerics round it
    value = raw_or_number(op, operand)
    return value if isinstance(value, device.Tensor) else from_numpy(value)


def optional(op: str, operand: Any) -> device.Tensor | None:
    return None if operand is None else raw(op, operand)


def constant(op: str, name: str, operand: Any) -> device.Tensor | None:
    """An optional operand that the op has no gradient for."""
    if needs_grad(operand):
        raise ValueError(f"{op}: there is no gradient for {name}, which requires one; detach() it")
    return optional(op, operand)


def stored(op: str, operand: Any) -> device.Tensor:
    """In its own dtype, which under `hardware` numerics `raw` would round."""
    return operand.value if isinstance(operand, Tensor) else raw(op, operand)


def as_tensor(op: str, operand: Any) -> Tensor:
    """For an op that is made of other ops."""
    return operand if isinstance(operand, Tensor) else Tensor(raw(op, operand))


def shape_of(op: str, operand: Any) -> device.Shape:
    return (operand.value if isinstance(operand, Tensor) else raw(op, operand)).spec.shape


def fits(number: float, dtype: DataType) -> bool:
    return dtype not in LIMITS or LIMITS[dtype][0] - 1 < number < LIMITS[dtype][1] + 1


def check_number(op: str, number: float, dtype: DataType) -> None:
    if not (0 <= number < 256 or fits(number, dtype)):  # a byte fits every integer dtype
        least, greatest = LIMITS[dtype]
        raise OverflowError(f"{op}: {number} does not fit {dtype.name} ({least} to {greatest}); use a float")


def as_element(op: str, number: float, dtype: DataType) -> float:
    """A number as a tensor of `dtype` would hold it: cut toward zero for an integer, and refused if it does not fit."""
    if dtype in FLOATS:
        return float(number)
    if dtype is BOOL:
        return bool(number)
    check_number(op, number, dtype)
    return int(number)


def promote_scalar(op: str, x: Any, number: Any) -> Any:
    """The number that `x` is to be combined with."""
    if type(number) is not int:
        return number
    dtype = x.spec.dtype if type(x) is device.Tensor else INT32 if isinstance(x, int) else None
    if dtype is None or dtype in FLOATS:
        return float(number)  # one kernel serves 2 and 2.0, and a huge integer is no trouble
    check_number(op, number, INT32 if dtype is BOOL else dtype)
    return number


def pair(op: str, a: Any, b: Any) -> tuple[Any, Any]:
    """The raw operands of an arithmetic op."""
    if not special:  # the usual pairs, without the cost of the calls
        if not isinstance(a, Tensor):
            if type(a) in _PLAIN_NUMBERS and isinstance(b, Tensor) and (value := b.value).spec.is_float:
                return float(a), value
        elif isinstance(b, Tensor):
            return a.value, b.value
        elif type(b) in _PLAIN_NUMBERS and (value := a.value).spec.is_float:
            return value, float(b)
    x, y = raw_or_number(op, a), raw_or_number(op, b)
    return (promote_scalar(op, y, x), promote_scalar(op, x, y)) if type(x) is int or type(y) is int else (x, y)


def sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """Sizes or dims from `*args`, whether they came one by one or as a single sequence."""
    if len(given) == 1:
        if type(first := given[0]) is int:
            return (first,)
        if isinstance(first, (tuple, list)) or getattr(first, "ndim", False):
            given = first
    return tuple(map(operator.index, given))  # plans are cached by these, and a Tensor's value may change


def apply_linear(
    op: str, operand: Any, forward: RawFunction, transpose: RawFunction, x: device.Tensor | None = None
) -> Tensor:
    """Run and record a linear map of one operand, whose raw value is `x` if the caller has it already."""
    return record_unary(Linear, op, forward(x or raw(op, operand)), operand, ((forward, transpose),))


def named(function: Callable[..., Any], op: str, summary: str) -> Callable[..., Any]:
    """For an op that a function makes, as one of several alike."""
    function.__name__, function.__qualname__, function.__doc__ = op, op, summary
    return function
