"""Add, subtract, multiply and divide as the card does them on bfloat16 tensors."""

from collections.abc import Callable

import numpy as np

from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import Block
from ttml.device.numerics.hardware import Arch, accumulator
from ttml.device.numerics.hardware.accumulator import aligned_value, exponent, lane_exponent, normalized
from ttml.device.numerics.rounding import EXPONENT_BITS, SIGN_BIT, flushed, nearest_even

Form = Callable[[Block, Block], Block]


def add(a: Block, b: Block) -> Block:
    """On the matrix engine, which keeps only 11 bits below the larger operand's exponent."""
    top = np.maximum(exponent(a), exponent(b))
    return normalized(aligned_value(a, top, wide_dst=False) + aligned_value(b, top, wide_dst=False), top, False)


def subtract(a: Block, b: Block) -> Block:
    return add(a, -b)


def _signed_infinity(a: Block, b: Block) -> Block:
    """The sign is worked out here, because a NaN's sign differs from one host CPU to another."""
    return ((a.view(np.uint32) ^ b.view(np.uint32)) & SIGN_BIT | EXPONENT_BITS).view(np.float32)


def _vector_product(a: Block, b: Block, for_nan: Block) -> Block:
    """The vector unit rounds ties to even, and makes zero of +0 times anything."""
    product = flushed(a) * flushed(b)
    has_zero = (a.view(np.uint32) == 0) | (b.view(np.uint32) == 0)
    return np.where(has_zero, 0, nearest_even(np.where(product == product, product, for_nan)))


def wormhole_multiply(a: Block, b: Block) -> Block:
    return _vector_product(a, b, _signed_infinity(a, b))


def blackhole_multiply(a: Block, b: Block) -> Block:
    return _vector_product(a, b, np.float32(np.inf))


def divide(a: Block, b: Block) -> Block:
    """A divisor whose reciprocal would be denormal gives zero."""
    quotient = np.where(abs(b) <= 2.0**126, nearest_even(flushed(a) / b), 0)
    return np.where((exponent(a) == 255) | (exponent(b) == 0), _signed_infinity(a, b), quotient)


def fast_multiply(a: Block, b: Block) -> Block:
    """The four phases of the matrix engine, with `a` at its narrow input."""
    product = np.zeros_like(a * b)
    for phase in range(4):
        low_b, low_a, lower = accumulator.phase_slices(phase)
        slices = accumulator.left_slice(b, low_b) * accumulator.right_slice(a, low_a)
        scale = lane_exponent(a) + lane_exponent(b) - (lower + accumulator.BIAS)
        product = accumulator.accumulated(product, [(slices.astype(np.int32), scale)], wide_dst=False)
    return product


_FORMS: dict[str, Form] = {form.__name__: form for form in (add, subtract, divide)}


def form_of(op: str, arch: Arch, config: ComputeKernelConfig) -> Form | None:
    """The card's form of the NumPy ufunc named `op`, if it is one of these."""
    if op != "multiply":
        return _FORMS.get(op)
    if config.math_approx_mode:
        return fast_multiply
    return wormhole_multiply if arch is Arch.WORMHOLE_B0 else blackhole_multiply
