"""Add, subtract, multiply and divide as the card does them on bfloat16 tensors, and on numbers beside them."""

import functools
from collections.abc import Callable

import numpy as np

from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import Block
from ttml.device.numerics.hardware import Arch, accumulator
from ttml.device.numerics.hardware.accumulator import aligned_value, exponent, lane_exponent, normalized
from ttml.device.numerics.rounding import EXPONENT_BITS, SIGN_BIT, as_the_card_packs, flushed, nearest_even, to_tf32


def _engine_add(a: Block, b: Block, wide_dst: bool) -> Block:
    top = np.maximum(exponent(a), exponent(b))
    return normalized(aligned_value(a, top, wide_dst=False) + aligned_value(b, top, wide_dst=False), top, wide_dst)


def add(a: Block, b: Block) -> Block:
    """On the matrix engine, which keeps only 11 bits below the larger operand's exponent."""
    return _engine_add(a, b, wide_dst=False)


def wide_add(a: Block, b: Block) -> Block:
    """The same into a float32 DST, of operands that may be float32."""
    return _engine_add(to_tf32(a), to_tf32(b), wide_dst=True)


def subtract(a: Block, b: Block) -> Block:
    return add(a, -b)


def _signed_infinity(a: Block, b: Block) -> Block:
    """The sign is worked out here, because a NaN's sign differs from one host CPU to another."""
    return ((a.view(np.uint32) ^ b.view(np.uint32)) & SIGN_BIT | EXPONENT_BITS).view(np.float32)


def vector_multiply(a: Block, b: Block, *, arch: Arch) -> Block:
    """The vector unit rounds ties to even, and makes zero of +0 times anything."""
    product = flushed(a) * flushed(b)
    for_nan = _signed_infinity(a, b) if arch is Arch.WORMHOLE_B0 else np.float32(np.inf)
    has_zero = (a.view(np.uint32) == 0) | (b.view(np.uint32) == 0)
    return np.where(has_zero, 0, nearest_even(np.where(product == product, product, for_nan)))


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


def rope(x: Block, turned: Block, cos: Block, sin: Block, direction: Block) -> Block:
    """The card's tables are bfloat16, and each product leaves DST before the two are added."""
    return add(as_the_card_packs(x * nearest_even(cos)), as_the_card_packs(turned * nearest_even(sin * direction)))


@functools.cache
def _with_number(function: Callable[..., Block]) -> Callable[..., Block]:
    """`function`, with whichever operand is a number rounded to bfloat16 first."""

    @functools.wraps(function)
    def rounding_first(*operands: Block, **keywords: Arch) -> Block:
        a, b = (x if x.dtype == np.float32 else nearest_even(x.astype(np.float32)) for x in operands)
        return function(a, b, **keywords)

    return rounding_first


def form_of(op: str, has_number: bool, config: ComputeKernelConfig) -> Callable[..., Block] | None:
    """The card's form of the NumPy ufunc named `op`, if it is one of these. Division by a number has no known rule."""
    multiply = fast_multiply if config.math_approx_mode else vector_multiply
    known: dict[str, Callable[..., Block]] = {"add": add, "subtract": subtract, "multiply": multiply}
    if op not in known:
        return divide if op == "divide" and not has_number else None
    return _with_number(known[op]) if has_number else known[op]
