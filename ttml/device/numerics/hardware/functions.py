"""The vector unit's functions of a bfloat16, bit for bit. The coefficients are those of ttnn's approximations.

Each gives a float32 that the packer has yet to round. Their comparisons take a NaN for a huge number of its sign.
"""

import numpy as np

from ttml.device.numerics.dtypes import Block
from ttml.device.numerics.hardware import Arch, elementwise
from ttml.device.numerics.hardware.accumulator import BIAS, exponent
from ttml.device.numerics.rounding import EXPONENT_BITS, SIGN_BIT, as_the_card_packs, flushed, nearest_even, without_nan

FRACTION_BITS, ONE_BITS = 0x007FFFFF, 0x3F800000
LOG2_E, LN_2 = 1.4426950216293335, 0.693147182

# Polynomials, from the constant term up. The first is 2^f, of a fraction f in units of 2^-23.
_POWER_OF_TWO = (1.0017248, 7.839635491371155e-08, 4.791750143340323e-15)
_POWER_OF_TWO_IN_EXP = (1.001953125, *_POWER_OF_TWO[1:])
_RECIPROCAL = (2.121212482452392578125, 1.4545459747314453125, 0.3232325017452239990234375)
_TANH = (
    *(0, 0.999004364013671875, 0.030897438526153564, -0.4890659749507904, 0.28191763162612915),
    *(-0.06664901971817017, 0.005876733921468258),
)
_LOG = (-0.5009765625, 0.363525390625, -0.25)
_GELU_TAIL = (0.30369991064, 0.095413386822, 0.013809983619, 7.5950479368e-4)
_GELU = (
    *(0.39894227818, -0.066361041488, 9.7720050615e-3, -1.0717806322e-3, 8.1812159812e-5),
    *(-3.8082057209e-6, 7.9821413868e-8),
)
_GELU_SLOPE = (
    *(0.79788309336, -0.2659355402, 0.059766173363, -9.4142099842e-3, 1.1061388068e-3),
    *(-9.7448595625e-5, 6.0921474869e-6, -2.3764030743e-7, 4.2734988881e-9),
)
_EXP_SERIES = (1, 1, 0.5, 0.166666667, 0.0416666667, 0.00833333333)


def _multiply_add(a: Block, b: Block, c: Block) -> Block:
    """`a * b + c` with one rounding. A product of float32s is exact in float64, so every engine agrees."""
    a, b, c = (float(np.float32(x)) if isinstance(x, int | float) else x.astype(np.float64) for x in (a, b, c))
    return (a * b + c).astype(np.float32)


def _polynomial(x: Block, coefficients: tuple[float, ...]) -> Block:
    *lower, result = coefficients
    for coefficient in reversed(lower):
        result = _multiply_add(result, x, coefficient)
    return result


def _with_exponent(x: Block, field: Block) -> Block:
    return ((x.view(np.int32) & FRACTION_BITS) | (field << 23)).view(np.float32)


def _number(x: Block) -> Block:
    return flushed(without_nan(x))


def _power_of_two(biased: Block, fit: tuple[float, ...]) -> Block:
    """2^(biased - 127): the whole part becomes the exponent field, and a parabola of the rest the significand."""
    fixed = (np.clip(biased, 0, 255) * 2**23).astype(np.int32)
    return _with_exponent(_polynomial((fixed & FRACTION_BITS).astype(np.float32), fit), fixed >> 23)


def _exponential(x: Block, fit: tuple[float, ...]) -> Block:
    return _number(_power_of_two(_multiply_add(_number(x), LOG2_E, BIAS), fit))


def _newton_reciprocal(x: Block, arch: Arch) -> Block:
    """Of a positive number: a first guess, which differs between the chips, and one Newton step."""
    if arch is Arch.WORMHOLE_B0:
        negated = -_with_exponent(x, BIAS)
        guess = _polynomial(negated, _RECIPROCAL)
        scale = flushed(((255 - exponent(x)) << 23).view(np.float32) * 0.5)
        return flushed(_multiply_add(guess, _multiply_add(negated, guess, 1), guess) * scale)
    middle = ((x.view(np.int32) & 0x7F0000) | (ONE_BITS + 0x8000)).view(np.float32)  # of one of 128 intervals
    guess = _with_exponent(np.rint(256 / middle) / 128, 253 - exponent(x))
    step = _multiply_add(x, guess, -2)
    return np.where(x < 2.0**126, flushed(np.where(step < 0, guess * -step, guess)), 0)


def exp(x: Block, *, arch: Arch) -> Block:
    x = x if arch is Arch.WORMHOLE_B0 else np.where(x == x, x, np.inf)
    return _exponential(x, _POWER_OF_TWO_IN_EXP)


def sigmoid(x: Block, *, arch: Arch) -> Block:
    return _newton_reciprocal(_exponential(-without_nan(x), _POWER_OF_TWO) + 1, arch)


def silu(x: Block, *, arch: Arch) -> Block:
    return np.where(exponent(x) == 255, x, flushed(x) * sigmoid(x, arch=arch))


def tanh(x: Block) -> Block:
    size = _polynomial(abs(_number(x)), _TANH)
    return np.copysign(np.where(size < 1, size, 1), x)


def reciprocal(x: Block, *, arch: Arch) -> Block:
    in_range = abs(x) <= 2.0**126 if arch is Arch.WORMHOLE_B0 else abs(x) < 2.0**126
    return np.where(in_range, nearest_even(np.copysign(1 / flushed(x), x)), 0)


def _inverse_root(x: Block) -> tuple[Block, Block, Block]:
    """An estimate y of 1 / sqrt(x), x * y, and what x * y * y lacks of 1."""
    y = (0x5F1110A0 - (x.view(np.uint32) >> 1)).view(np.float32)
    square = -y * (flushed(x) * y)
    y = y * _multiply_add(square, _multiply_add(square, 1, 2.2533049), 2.2825186)
    root = flushed(x) * y
    return y, root, _multiply_add(-y, root, 1)


def _is_negative(x: Block) -> Block:
    return x.view(np.uint32) > SIGN_BIT


def sqrt(x: Block) -> Block:
    _, root, error = _inverse_root(x)
    return np.where(_is_negative(x) | (exponent(x) == 255), np.inf, _multiply_add(error, root * 0.5, root))


def rsqrt(x: Block) -> Block:
    y, _, error = _inverse_root(x)
    result = np.where(exponent(x) == 255, np.where(x == x, 0.0, -np.inf), _multiply_add(error, y * 0.5, y))
    pole = (x.view(np.uint32) | EXPONENT_BITS).view(np.float32)
    return np.where(_is_negative(x), np.inf, np.where(x == 0, pole, result))


def log(x: Block) -> Block:
    power = (x.view(np.int32) - np.float32(0.75).view(np.int32)) >> 23
    rest = (x.view(np.int32) - (power << 23)).view(np.float32) - 1
    series = _multiply_add(_polynomial(rest, _LOG), rest * rest, rest)
    result = np.where((x > 0) & (x < np.inf), _multiply_add(power.astype(np.float32), LN_2, series), np.inf)
    return np.where(exponent(x) == 0, -np.inf, result)


def gelu(x: Block) -> Block:
    x = _number(x)
    square = x * x
    density = _power_of_two(_multiply_add(square, -0.72134752044, BIAS), _POWER_OF_TWO)
    tail = _multiply_add(density, _polynomial(x, _GELU_TAIL), 0.375) - 0.375  # the sum rounds it to a fixed grid
    share = np.where(x < -3.125, tail, _multiply_add(x, _polynomial(square, _GELU), 0.5))
    return np.where(x <= -5.54259443, 0, np.where(x < 2.78125, x * share, x))


def _gelu_slope(x: Block, arch: Arch) -> Block:
    x = _number(x)
    square = x * x
    power = np.rint(square * -0.5 * LOG2_E)
    rest = _multiply_add(power, -3.19461832987e-5, _multiply_add(power, -0.693115234375, square * -0.5))
    scaled = x * _polynomial(rest, _EXP_SERIES)
    scaled = -_with_exponent(scaled, np.maximum(exponent(scaled) + power.astype(np.int32), 0))
    inverse = _newton_reciprocal(square, arch)
    tail = flushed(flushed(scaled) * 0.3989422804014327) * _multiply_add(inverse, inverse, 1 - inverse)
    middle = _multiply_add(x, _polynomial(square, _GELU_SLOPE), 0.5)
    return np.where(x <= -13.375, 0, np.where(x < -3, tail, np.where(x < 3.1719, middle, 1)))


def gelu_backward(grad: Block, x: Block, *, arch: Arch) -> Block:
    return elementwise.vector_multiply(grad, as_the_card_packs(_gelu_slope(x, arch)), arch=arch)


def silu_backward(grad: Block, x: Block, *, arch: Arch) -> Block:
    """ttnn's, which is six programs on bfloat16 tensors."""
    gate, one = as_the_card_packs(sigmoid(x, arch=arch)), np.ones_like(x)

    def times(a: Block, b: Block) -> Block:
        return as_the_card_packs(elementwise.vector_multiply(a, b, arch=arch))

    return times(times(grad, gate), elementwise.add(times(elementwise.subtract(one, gate), x), one))


def swiglu_gate(gate: Block, up: Block, *, arch: Arch) -> Block:
    return elementwise.vector_multiply(as_the_card_packs(silu(gate, arch=arch)), up, arch=arch)
