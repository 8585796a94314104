"""exp, log and their kin as polynomials: LLVM's own call the C library one lane at a time.

Each is within about 3e-7 of the true value in float32, relatively, and 1e-15 in float64. As on the card, float32's
`exp` gives zero in place of a denormal.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.special import polynomial
from ttml.device.kernels.tracing import Block, Graph, Symbol, rewrite

LN2_HIGH = 0.693359375  # few enough bits that multiples of it are exact
LN2_LOW = -2.1219444005469057e-4
LARGEST_REDUCED_ANGLE = 1e6


class _Format(NamedTuple):
    """What the formulas need to know of a float, and the series that reach its precision, highest power first."""

    whole: type[np.signedinteger[Any]]  # of the same size
    fraction_bits: int
    exponent_bias: int
    exp_range: tuple[float, float]  # beyond which it is zero or infinite
    exp: Sequence[float]  # for |x| <= ln(2) / 2
    expm1: Sequence[float]  # over x, for |x| < 0.5
    log_terms: int


def _taylor(first: int, last: int) -> list[float]:
    return [1 / math.factorial(n) for n in range(last, first - 1, -1)]


_EXP_FIT = (0.00831247432, 0.0418906723, 0.166671167, 0.49999228, 1, 1)  # minimax
_FORMATS = {
    4: _Format(np.int32, 23, 127, (-87.4, 89.0), _EXP_FIT, _taylor(1, 8), 5),
    8: _Format(np.int64, 52, 1023, (-746.0, 710.0), _taylor(0, 13), _taylor(1, 14), 10),
}


def _reduced(x: Block) -> tuple[Block, Block]:
    """Where x = whole * ln(2) + rest: the rest, and a float whose low bits are the exponent of 2 ** (whole - 1)."""
    form = _FORMATS[x.dtype.itemsize]
    rounder = 1.5 * 2**form.fraction_bits + form.exponent_bias - 1
    shifted = x * math.log2(math.e) + rounder
    whole = shifted - rounder
    return (x - whole * LN2_HIGH) - whole * LN2_LOW, shifted


def _half_power(shifted: Block) -> Block:
    form = _FORMATS[shifted.dtype.itemsize]
    return (shifted.view(form.whole) << form.fraction_bits).view(shifted.dtype)


def _series(x: Block, coefficients: Sequence[float]) -> Block:
    """A long polynomial as its even and odd halves, which do not wait for one another."""
    if len(coefficients) < 10:
        return polynomial(x, coefficients)
    even, odd = (polynomial(x * x, coefficients[::-1][first::2][::-1]) for first in (0, 1))
    return odd * x + even


def exp(x: Block) -> Block:
    """Half the power of two, times twice the rest, reaches both zero and infinity without further tests."""
    form = _FORMATS[x.dtype.itemsize]
    x = np.minimum(np.maximum(x, form.exp_range[0]), form.exp_range[1])
    rest, shifted = _reduced(x)
    twice = _series(rest, [2 * c for c in form.exp])
    if x.dtype == np.float32:
        return _half_power(shifted) * twice
    scaled = _half_power(np.where(x < 0, shifted + 64, shifted)) * twice  # so that a denormal is rounded once, below
    return np.where(x < 0, scaled * 2.0**-64, scaled)


def expm1(x: Block) -> Block:
    return np.where(abs(x) < 0.5, x * polynomial(x, _FORMATS[x.dtype.itemsize].expm1), exp(x) - 1)


def log(x: Block) -> Block:
    form = _FORMATS[x.dtype.itemsize]
    denormal, lift = x < 2.0 ** (1 - form.exponent_bias), form.fraction_bits + 1.0
    sqrt_half = int(np.array(math.sqrt(0.5), x.dtype).view(form.whole))
    bits = np.where(denormal, x * 2**lift, x).view(form.whole) - sqrt_half
    exponent = (bits >> form.fraction_bits).astype(x.dtype) - np.where(denormal, lift, 0.0)
    significand = ((bits & (2**form.fraction_bits - 1)) + sqrt_half).view(x.dtype)
    ratio = (significand - 1) / (significand + 1)
    series = polynomial(ratio * ratio, [2 / n for n in range(2 * form.log_terms - 1, 0, -2)])
    ordinary = exponent * math.log(2) + ratio * series
    return np.where((x > 0) & (x < np.inf), ordinary, np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x)))


def log1p(x: Block) -> Block:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + np.where(lost == lost, lost, 0.0)


def tanh(x: Block) -> Block:
    if x.dtype == np.float64:  # where the series would be long
        rest, shifted = _reduced(2 * np.minimum(abs(x), 20.0))
        half = _half_power(shifted)
        less = half * (rest * _series(rest, _FORMATS[8].exp[:-1])) + (half - 0.5)  # half of expm1(2x)
        return np.copysign(less / (less + 1), x)
    series = x * polynomial(x * x, (21844 / 6081075, -1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1))
    return np.where(abs(x) < 0.45, series, np.copysign(1 - 2 / (exp(2 * abs(x)) + 1), x))


def _rarely(name: str, needed: Block, fast: Block, *arguments: Block) -> Block:
    """`fast`, but where `needed` the slow and exact ufunc `name`, which is called only if some lane needs it."""
    node = fast.tracer.node("rarely", [each.node for each in (needed, fast, *arguments)], fast.dtype, name)
    return Symbol(fast.tracer, [node])


def _sine(name: str, quarter_turns: int, x: Block) -> Block:
    wide = x.astype(np.float64)
    half_turns = np.rint(wide * (1 / math.pi) + quarter_turns / 2)
    rest = (wide - (half_turns - quarter_turns / 2) * math.pi).astype(np.float32)
    series = rest * polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6, -1, -1)])
    signed = (series.view(np.int32) ^ (half_turns.astype(np.int32) << 31)).view(np.float32)
    return _rarely(name, abs(x) > LARGEST_REDUCED_ANGLE, signed, x)


def power(x: Block, y: Block) -> Block:
    """The error grows with the logarithm of the result, to 2e-6 at the point where the C library takes over."""
    logarithm = y * log(abs(x))
    whole = y == np.rint(y)
    odd = whole & (y * 0.5 != np.rint(y * 0.5))
    signed = np.where(x < 0, np.where(odd, -1.0, np.where(whole, 1.0, np.nan)), 1.0) * exp(logarithm)
    return _rarely("power", ~(abs(logarithm) < 16), signed, x, y)


def _divided(name: str, x: Block, y: Block) -> Block:
    """Python's `//` or `%`. In float64, a quotient of float32s this small is floored exactly."""
    quotient = np.floor(x.astype(np.float64) / y)
    rest = np.copysign((x - quotient * y).astype(np.float32), y)
    unusual = ~((abs(quotient) < 2**24) & (abs(y) < np.inf))
    return _rarely(name, unusual, rest if name == "remainder" else quotient.astype(np.float32), x, y)


def _for(function: Callable[..., Block], *dtypes: type) -> Callable[..., Block]:
    return lambda x, *others: function(x, *others) if x.dtype in dtypes and not x.node.weak else None


_RULES: dict[str, Callable[..., Block]] = {"power": power}
_RULES |= {"sin": functools.partial(_sine, "sin", 0), "cos": functools.partial(_sine, "cos", 1)}
_RULES |= {name: functools.partial(_divided, name) for name in ("floor_divide", "remainder")}
_RULES = {name: _for(rule, np.float32) for name, rule in _RULES.items()}
_RULES |= {rule.__name__: _for(rule, np.float32, np.float64) for rule in (exp, expm1, log, log1p, tanh)}


@functools.lru_cache(4096)
def expanded(graph: Graph) -> Graph:
    return rewrite(graph, _RULES)
