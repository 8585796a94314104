"""Arithmetic on two operands, with PyTorch's arguments."""

import numpy as np

from ttml import device
from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOATS
from ttml.device.ops import binary as kernels
from ttml.device.ops.casts import unwrapped
from ttml.device.ops.creation import zeros_like
from ttml.ops import binary
from ttml.ops.operands import Operand, Raw, pair

__all__ = ["add", "div", "floor_divide", "maximum", "minimum", "mul", "pow", "remainder", "square", "sub"]


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input + alpha times other."""
    return binary.add(input, other if alpha == 1 else binary.mul(other, alpha))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input - alpha times other."""
    return binary.sub(input, other if alpha == 1 else binary.mul(other, alpha))


def mul(input: Operand, other: Operand) -> Tensor:
    """The product of each pair."""
    return binary.mul(input, other)


def div(input: Operand, other: Operand) -> Tensor:
    """True division: integers give float32."""
    return binary.div(input, other)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The greater of each pair. A tie halves the gradient."""
    return binary.max(input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The lesser of each pair. A tie halves the gradient."""
    return binary.min(input, other)


def _is_float(x: Raw) -> bool:
    return x.spec.dtype in FLOATS if isinstance(x, device.Tensor) else isinstance(x, float)


def _dividing(op: str, input: Operand, other: Operand) -> tuple[Raw, Raw]:
    x, y = pair(op, input, other)
    if not (_is_float(x) or _is_float(y)):
        kernels.check_divisor(op, y)
    return x, y


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """Division rounded down, as Python's `//`."""
    x, y = _dividing("floor_divide", input, other)
    quotient = unwrapped("floor_divide", kernels.floor_divide(x, y), np.floor_divide, x, y)
    return record(quotient, (input, zeros_like), (other, zeros_like))


def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder with the divisor's sign, as Python's `%`."""
    x, y = _dividing("remainder", input, other)
    return record(kernels.remainder(x, y), (input, unchanged), (other, lambda g: kernels.modulus_backward(g, x, y)))


def pow(input: Operand, exponent: Operand) -> Tensor:
    """input to the power of exponent."""
    x, y = pair("pow", input, exponent)
    if isinstance(x, device.Tensor) and isinstance(y, float) and y in kernels.LITERAL_EXPONENTS:
        result = kernels.literal_power(x, exponent=y)
        return record(result, (input, lambda grad: kernels.literal_power_backward(grad, x, exponent=y)))
    if isinstance(y, int) and y < 0:
        raise ValueError(f"pow: integers have no negative power such as {y}; write {float(y)}")
    return record(
        unwrapped("pow", kernels.power(x, y), np.power, x, y),
        (input, lambda grad: kernels.base_backward(grad, x, y)),
        (exponent, lambda grad: kernels.exponent_backward(grad, x, y)),
    )


def square(input: Operand) -> Tensor:
    """Each element times itself."""
    return pow(input, 2)
