"""One step of the matrix engine: 16 products added into a value of DST, bit for bit.

Exponents are int32 and biased as float32's are. The engine has no denormals and no NaN: exponent 255 is a number.
"""

import functools
from collections.abc import Sequence

import numpy as np

from ttml.device.numerics.dtypes import Block

LANES = 16
BIAS = 127
NO_EXPONENT = -1000  # a zero's: low enough that its lane never sets the scale

# A float32 of this size has no fraction, so whatever is added to it is rounded to a whole number.
WHOLE = np.float32(1.5 * 2**23)
# Slices have 12 bits between them, so this moves a product off a tie, away from zero, and across nothing else.
OFF_THE_TIE = 1 + 2.0**-15


def exponent(x: Block) -> Block:
    return (x.view(np.int32) >> 23) & 0xFF


def _significand(x: Block) -> Block:
    return ((x.view(np.int32) & 0x7FFFFF) | 0x800000) * (exponent(x) != 0)


def _with_sign_of(bits: Block, magnitude: Block) -> Block:
    negative = bits >> 31
    return (magnitude ^ negative) - negative


def _slice(x: Block, shift: int, mask: int) -> Block:
    return _with_sign_of(x.view(np.int32), (_significand(x) >> shift) & mask).astype(np.float32)


def left_slice(x: Block, low: bool) -> Block:
    """What the 7-bit multiplier input takes of a left operand, as a whole number: 1 and f1-f6, or else f7-f10."""
    return (_slice(x, 10, 0x78) if low else _slice(x, 17, 0x7F)) * OFF_THE_TIE


def right_slice(x: Block, low: bool) -> Block:
    """What the 5-bit input takes of a right operand: 1 and f1-f4, or else f5-f9."""
    return _slice(x, 14 if low else 19, 0x1F)


def lane_exponent(x: Block) -> Block:
    return np.where(exponent(x) == 0, NO_EXPONENT, exponent(x))


def phase_slices(phase: int) -> tuple[bool, bool, int]:
    """Whether a phase takes the low slice of the left and of the right operand, and the bits that this is lower by."""
    low_left, low_right = phase >= 2, phase % 2 == 1
    return low_left, low_right, 7 * low_left + 5 * low_right


def group_sum(products: Sequence[Block], scales: Sequence[Block]) -> tuple[Block, Block]:
    """The sum of products that are each rounded to the unit of the largest scale, and that scale."""
    largest = functools.reduce(np.maximum, scales)
    floor = largest - BIAS
    total = WHOLE
    for product, scale in zip(products, scales, strict=True):
        total = product * (np.maximum(scale - floor, 0) << 23).view(np.float32) + total
    return total.view(np.int32) - WHOLE.view(np.int32), largest


def _aligned(whole: Block, shift: Block, wide_dst: bool) -> Block:
    """Shifted right with ties toward +infinity; a 16-bit DST then rounds 13 more bits away."""
    shift = np.minimum(shift, 30)
    whole = (whole + ((1 << shift) >> 1)) >> shift
    return whole if wide_dst else (whole + 0x1000) & ~0x1FFF


def aligned_value(x: Block, top: Block, wide_dst: bool) -> Block:
    """A float in units of the 24th bit of exponent `top`."""
    return _with_sign_of(x.view(np.int32), _aligned(_significand(x), top - exponent(x), wide_dst))


def normalized(total: Block, top: Block, wide_dst: bool) -> Block:
    """A sum of aligned values as a float, rounded with ties away from zero to 24 or 8 bits."""
    size = abs(total)
    if wide_dst:
        excess = (size >> 24).astype(np.float32)
        half = (excess.view(np.int32) & 0x7F800000).view(np.float32).astype(np.int32)
        bits = ((size + half) & -np.maximum(half + half, 1)).astype(np.float32).view(np.int32)
    else:
        bits = (size.astype(np.float32).view(np.int32) + 0x8000) & ~0xFFFF
    shift = top - (BIAS + 23)
    field = (bits >> 23) + shift
    bits = np.where(field > 254, 0x7F800000, bits + (shift << 23)) | (total & -(1 << 31))
    return (bits * ((field > 0) & (size != 0))).view(np.float32)


def accumulated(dst: Block, sums: Sequence[tuple[Block, Block]], wide_dst: bool, wormhole: bool = False) -> Block:
    """`dst` plus sums of products, each given with its exponent and in units of that exponent's 11th bit."""
    top = functools.reduce(np.maximum, [scale for _, scale in sums], exponent(dst))
    total = aligned_value(dst, top, wide_dst)
    for whole, scale in sums:
        total = total + _aligned(whole << 13, top - scale, wide_dst)
    if wormhole and wide_dst:  # its defect: a sum of exactly minus one unit comes out 2^27 times too large
        total = np.where(total == -1, -(1 << 27), total)
    return normalized(total, top, wide_dst)


def step(dst: Block, lower: Block, *lanes: Block, wide_dst: bool, wormhole: bool) -> Block:
    """`lanes` has, for each of the 16: the left slice, its exponent, the right slice and its exponent."""
    products = [left * right for left, right in zip(lanes[0::4], lanes[2::4], strict=True)]
    scales = [left + right for left, right in zip(lanes[1::4], lanes[3::4], strict=True)]
    groups = [group_sum(products[half], scales[half]) for half in (slice(8), slice(8, None))]
    return accumulated(dst, [(whole, scale - (lower + BIAS)) for whole, scale in groups], wide_dst, wormhole)
