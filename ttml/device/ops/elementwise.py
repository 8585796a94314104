"""Arithmetic on each element or broadcast pair. Either operand may be a number."""

from enum import Enum
from functools import partial

import numpy as np

from ttml.device.kernels.forms import Form
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import Array
from ttml.device.numerics.hardware import functions, tt_train
from ttml.device.ops.host import run_on_host
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor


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
def maximum(a: Block, b: Block) -> Block:
    return np.maximum(a, b)


@Kernel
def minimum(a: Block, b: Block) -> Block:
    return np.minimum(a, b)


class GeluVariant(Enum):
    Accurate = 0
    Tanh = 1
    FastLut = 2


neg = Kernel(lambda x: -x, "neg")


@Kernel
def clamp(x: Block, low: Block, high: Block) -> Block:
    return np.clip(x, low, high)


@partial(Kernel, hardware=Form(functions.swiglu_gate, gradients=tt_train.swiglu_gate_backward))
def swiglu_gate(gate: Block, up: Block) -> Block:
    return gate / (1 + np.exp(-gate)) * up
