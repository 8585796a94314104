"""Rounding to the card's formats, in the kernel vocabulary: these run on arrays and inside kernels alike."""

from collections.abc import Callable

import numpy as np

from ttml.device.numerics.dtypes import BLOCK_FLOATS, FLOAT32, FLOATS, Block, DataType

Packer = Callable[[Block], Block]

BFLOAT16_BITS, TF32_BITS = 0xFFFF0000, 0xFFFFE000
HALF_STEP = 0x8000
SIGN_BIT, EXPONENT_BITS = 0x80000000, 0x7F800000


def unrounded(x: Block) -> Block:
    return x


def _add_and_cut(x: Block, increment: Block) -> Block:
    return ((x.view(np.uint32) + increment) & BFLOAT16_BITS).view(np.float32)


def _keep_nan(x: Block, rounded: Block) -> Block:
    # A NaN with low payload bits would carry into the sign, or be cut down to infinity.
    return np.where(x == x, rounded, np.float32(np.nan))


def nearest_away_narrow(x: Block) -> Block:
    """`nearest_away` for results of 16-bit operands, whose NaNs have no low payload bits."""
    return _add_and_cut(x, HALF_STEP)


def nearest_away(x: Block) -> Block:
    """To bfloat16 as the packer rounds: nearest, ties away from zero."""
    return _keep_nan(x, nearest_away_narrow(x))


def nearest_even(x: Block) -> Block:
    """To bfloat16 as the host and `typecast` round: nearest, ties to even."""
    return _keep_nan(x, _add_and_cut(x, ((x.view(np.uint32) >> 16) & 1) + (HALF_STEP - 1)))


def toward_zero(x: Block) -> Block:
    return _keep_nan(x, (x.view(np.uint32) & BFLOAT16_BITS).view(np.float32))


def to_tf32(x: Block) -> Block:
    """Cut to 10 fraction bits, as the matrix engine's registers take a float32."""
    return (x.view(np.uint32) & TF32_BITS).view(np.float32)


def stochastic(x: Block, noise: Block) -> Block:
    """To bfloat16, up or down so that the mean is `x`, given 16 uniform random bits. For results of 16-bit operands."""
    return _add_and_cut(x, noise)


def flushed(x: Block) -> Block:
    """Denormals and -0 as +0."""
    return np.where((x.view(np.uint32) & EXPONENT_BITS) == 0, 0, x)


def without_denormals(x: Block) -> Block:
    """As the vector unit leaves a float32: NaN and -0 stay."""
    return x * (abs(x) >= 2.0**-126)


def without_nan(x: Block) -> Block:
    """NaN as the infinity of its sign."""
    return np.where(x == x, x, (x.view(np.uint32) & (SIGN_BIT | EXPONENT_BITS)).view(np.float32))


def as_the_card_packs(x: Block) -> Block:
    """To bfloat16, which on the card is never denormal, -0 or NaN."""
    return nearest_away_narrow(flushed(without_nan(x)))


def before_sharing(x: Block) -> Block:
    """The packer's first rounding of a block float, to 6 fraction bits. `block_floats` does the second."""
    return _keep_nan(x, ((x.view(np.uint32) + 2 * HALF_STEP) & 0xFFFE0000).view(np.float32))


def packer(numerics: str, dtype: DataType, narrow_operands: bool = False, rounded: bool = False) -> Packer:
    """What `numerics` do to a result on its way out as `dtype`, given whether it is a bfloat16 already."""
    if numerics == "float64" or dtype not in FLOATS:
        return unrounded
    if dtype is FLOAT32:
        return without_denormals if numerics == "hardware" else unrounded
    if dtype in BLOCK_FLOATS:
        return unrounded if rounded else before_sharing
    if numerics == "hardware":
        return as_the_card_packs
    return unrounded if rounded else nearest_away_narrow if narrow_operands else nearest_away
