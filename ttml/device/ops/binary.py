"""Elementwise ops on two operands, either of which may be a number."""

from ttml.device.kernel import Kernel
from ttml.device.tracing import Block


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
