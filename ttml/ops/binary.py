"""Arithmetic on two operands, which broadcast. Either may be a number or an array."""

import numpy as np

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import binary, unary
from ttml.device.ops.casts import same_signedness, unwrapped
from ttml.ops.operands import Operand, pair

__all__ = ["add", "div", "max", "min", "mul", "sub"]


def add(a: Operand, b: Operand) -> Tensor:
    """a + b."""
    x, y = pair("add", a, b)
    return record(unwrapped("add", binary.add(x, y), np.add, x, y), (a, unchanged), (b, unchanged))


def sub(a: Operand, b: Operand) -> Tensor:
    """a - b."""
    x, y = pair("sub", a, b)
    return record(unwrapped("sub", binary.subtract(x, y), np.subtract, x, y), (a, unchanged), (b, unary.neg))


def mul(a: Operand, b: Operand) -> Tensor:
    """a times b."""
    x, y = pair("mul", a, b)
    return record(
        unwrapped("mul", binary.multiply(x, y), np.multiply, x, y),
        (a, lambda grad: binary.multiply(grad, y)),
        (b, lambda grad: binary.multiply(grad, x)),
    )


def div(a: Operand, b: Operand) -> Tensor:
    """a / b, as floats."""
    x, y = pair("div", a, b)
    return record(
        binary.divide(x, y),
        (a, lambda grad: binary.divide(grad, y)),
        (b, lambda grad: binary.divisor_backward(grad, x, y)),
    )


def max(a: Operand, b: Operand) -> Tensor:
    """The greater of each pair. A tie halves the gradient."""
    x, y = same_signedness(*pair("maximum", a, b))
    share = binary.maximum_backward
    return record(binary.maximum(x, y), (a, lambda grad: share(grad, x, y)), (b, lambda grad: share(grad, y, x)))


def min(a: Operand, b: Operand) -> Tensor:
    """The lesser of each pair. A tie halves the gradient."""
    x, y = same_signedness(*pair("minimum", a, b))
    share = binary.maximum_backward
    return record(binary.minimum(x, y), (a, lambda grad: share(grad, y, x)), (b, lambda grad: share(grad, x, y)))
