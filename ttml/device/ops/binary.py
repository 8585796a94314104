"""Elementwise ops on two operands, either of which may be a number."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.host import run_on_host
from ttml.device.ops.unary import as_float
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor

LITERAL_EXPONENTS = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0)  # common enough for code without a logarithm


@Kernel
def add(a: Block, b: Block) -> Block:
    return a + b


@Kernel
def subtract(a: Block, b: Block) -> Block:
    return a - b


@Kernel
def multiply(a: Block, b: Block) -> Block:
    return a * b


@Kernel
def divide(a: Block, b: Block) -> Block:
    return a / b


@Kernel
def divisor_backward(grad: Block, a: Block, b: Block) -> Block:
    return -grad * (a / b) / b


def _check_divisor(op: str, divisor: Array | float) -> None:
    if not np.all(divisor):
        raise ZeroDivisionError(f"{op}: an integer is divided by zero; cast to a float to get inf or NaN instead")


def check_divisor(op: str, divisor: Tensor | float) -> None:
    if isinstance(divisor, Tensor):
        run_on_host(_check_divisor, (op, divisor))
    else:
        _check_divisor(op, divisor)


@Kernel
def floor_divide(a: Block, b: Block) -> Block:
    return a // b


@Kernel
def remainder(a: Block, b: Block) -> Block:
    return a % b


@Kernel
def modulus_backward(grad: Block, a: Block, b: Block) -> Block:
    return -grad * (a // b)


@Kernel
def power(a: Block, b: Block) -> Block:
    if "f" in (a.dtype.kind, b.dtype.kind):
        return np.power(a, b)
    result: Block = 1
    square = a.astype(np.int32)
    for bit in range(31):
        result = result * np.where((b >> bit) & 1, square, 1)
        square = square * square
    return np.where(((b < 0) & (abs(a) != 1)) | ((a == 0) & (b != 0)), 0, result)


@Kernel
def base_backward(grad: Block, a: Block, b: Block) -> Block:
    return np.where(b == 0, 0, grad * b * np.power(a, as_float(b) - 1))


@Kernel
def exponent_backward(grad: Block, a: Block, b: Block) -> Block:
    return np.where((a == 0) & (b >= 0), 0, grad * np.power(a, b) * np.log(a))


def _raised(x: Block, exponent: float) -> Block:
    x = as_float(x)
    if exponent < 0:
        return 1 / _raised(x, -exponent)
    whole = x ** int(exponent) if exponent >= 1 else 1
    return whole * np.sqrt(x) if exponent % 1 else whole


@Kernel
def literal_power(x: Block, *, exponent: float) -> Block:
    return _raised(x, exponent)


@Kernel
def literal_power_backward(grad: Block, x: Block, *, exponent: float) -> Block:
    return grad * (exponent * _raised(x, exponent - 1))


@Kernel
def maximum(a: Block, b: Block) -> Block:
    return np.maximum(a, b)


@Kernel
def minimum(a: Block, b: Block) -> Block:
    return np.minimum(a, b)


@Kernel
def maximum_backward(grad: Block, own: Block, other: Block) -> Block:
    """A tie gives each side half. With the operands swapped, this serves `minimum`."""
    return np.where(own < other, 0, np.where(own == other, grad * 0.5, grad))


@Kernel
def where(condition: Block, a: Block, b: Block) -> Block:
    return np.where(condition != 0, a, b)


eq = Kernel(lambda a, b: a == b, "eq")
ne = Kernel(lambda a, b: a != b, "ne")
lt = Kernel(lambda a, b: a < b, "lt")
le = Kernel(lambda a, b: a <= b, "le")
gt = Kernel(lambda a, b: a > b, "gt")
ge = Kernel(lambda a, b: a >= b, "ge")

logical_and = Kernel(lambda a, b: np.logical_and(a, b), "logical_and")
logical_or = Kernel(lambda a, b: np.logical_or(a, b), "logical_or")
logical_xor = Kernel(lambda a, b: np.logical_xor(a, b), "logical_xor")

bitwise_and = Kernel(lambda a, b: a & b, "bitwise_and")
bitwise_or = Kernel(lambda a, b: a | b, "bitwise_or")
bitwise_xor = Kernel(lambda a, b: a ^ b, "bitwise_xor")
