"""Elementwise ops on two operands."""

from typing import Any

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import binary, unary


def _raw(operand: Any) -> Any:
    return operand.value if isinstance(operand, Tensor) else operand


def add(a: Any, b: Any) -> Tensor:
    return record(binary.add(_raw(a), _raw(b)), (a, unchanged), (b, unchanged))


def sub(a: Any, b: Any) -> Tensor:
    return record(binary.subtract(_raw(a), _raw(b)), (a, unchanged), (b, unary.neg))


def mul(a: Any, b: Any) -> Tensor:
    x, y = _raw(a), _raw(b)
    return record(binary.multiply(x, y), (a, lambda grad: grad * y), (b, lambda grad: grad * x))


def div(a: Any, b: Any) -> Tensor:
    x, y = _raw(a), _raw(b)
    return record(
        binary.divide(x, y), (a, lambda grad: grad / y), (b, lambda grad: binary.divisor_backward(grad, x, y))
    )
