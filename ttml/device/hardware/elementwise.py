"""Add, subtract, multiply and divide as the card does them on bfloat16 tensors."""

from collections.abc import Callable

import numpy as np

from ttml.device.compute import ComputeKernelConfig
from ttml.device.hardware import accumulator
from ttml.device.hardware.accumulator import aligned_value, exponent, lane_exponent, normalized
from ttml.device.rounding import flushed, nearest_even, without_nan
from ttml.device.tracing import Block, Graph

Form = Callable[[Block, Block], Block]


def add(a: Block, b: Block) -> Block:
    """On the matrix engine, which keeps only 11 bits below the larger operand's exponent."""
    top = np.maximum(exponent(a), exponent(b))
    return normalized(aligned_value(a, top, wide_dst=False) + aligned_value(b, top, wide_dst=False), top, False)


def subtract(a: Block, b: Block) -> Block:
    return add(a, -b)


def multiply(a: Block, b: Block) -> Block:
    """On the vector unit, which rounds ties to even and makes zero of zero times anything."""
    return np.where((a == 0) | (b == 0), 0, nearest_even(without_nan(flushed(a) * flushed(b))))


def divide(a: Block, b: Block) -> Block:
    return nearest_even(without_nan(flushed(a) / flushed(b)))


def fast_multiply(a: Block, b: Block) -> Block:
    """The four phases of the matrix engine, with `a` at its narrow input."""
    product = np.zeros_like(a * b)
    for phase in range(4):
        low_b, low_a, lower = accumulator.phase_slices(phase)
        slices = accumulator.left_slice(b, low_b) * accumulator.right_slice(a, low_a)
        scale = lane_exponent(a) + lane_exponent(b) - (lower + accumulator.BIAS)
        product = accumulator.accumulated(product, [(slices.astype(np.int32), scale)], wide_dst=False)
    return product


_FORMS: dict[str, Form] = {form.__name__: form for form in (add, subtract, multiply, divide)}


def form_of(graph: Graph, config: ComputeKernelConfig) -> Form | None:
    """The card's form of a kernel that is nothing but one of these on its two operands."""
    result, *others = graph.outputs
    if others or [(arg.op, arg.detail) for arg in result.args] != [("input", 0), ("input", 1)]:
        return None
    return fast_multiply if result.op == "multiply" and config.math_approx_mode else _FORMS.get(result.op)
