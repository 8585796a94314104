"""exp, log and their kin for float32, as polynomials: LLVM's own call the C library one lane at a time.

Each is within about 3e-7 of the true value, relatively. As on the card, `exp` gives zero in place of a denormal.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ttml.device.kernels.special import polynomial
from ttml.device.kernels.tracing import Block, Graph, Symbol, rewrite

LN2_HIGH = 0.693359375  # few enough bits that multiples of it are exact
LN2_LOW = math.log(2) - LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding this leaves a whole number in the low bits
SQRT_HALF_BITS = 0x3F3504F3
LARGEST_REDUCED_ANGLE = 1e6

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2: a minimax fit, highest power first.
_EXP_FIT = (0.00831247432, 0.0418906723, 0.166671167, 0.49999228)


def exp(x: Block) -> Block:
    x = np.minimum(np.maximum(x, -87.4), 89.0)
    shifted = x * math.log2(math.e) + (ROUNDER + 126)
    whole = shifted - (ROUNDER + 126)
    rest = (x - whole * LN2_HIGH) - whole * LN2_LOW
    # Half the power of two, times twice the rest, reaches both zero and infinity without further tests.
    half_power = (shifted.view(np.uint32) << 23).view(np.float32)
    return half_power * polynomial(rest, [2 * c for c in (*_EXP_FIT, 1, 1)])


def expm1(x: Block) -> Block:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(8, 0, -1)])
    return np.where(abs(x) < 0.5, series, exp(x) - 1)


def log(x: Block) -> Block:
    denormal = x < 2.0**-126
    bits = np.where(denormal, x * 2.0**24, x).view(np.int32) - SQRT_HALF_BITS
    exponent = (bits >> 23).astype(np.float32) - np.where(denormal, 24.0, 0.0)
    significand = ((bits & 0x7FFFFF) + SQRT_HALF_BITS).view(np.float32)
    ratio = (significand - 1) / (significand + 1)
    ordinary = exponent * math.log(2) + ratio * polynomial(ratio * ratio, [2 / n for n in (9, 7, 5, 3, 1)])
    return np.where((x > 0) & (x < np.inf), ordinary, np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x)))


def log1p(x: Block) -> Block:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + np.where(lost == lost, lost, 0.0)


def tanh(x: Block) -> Block:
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


def _for_float32(function: Callable[..., Block]) -> Callable[..., Block]:
    return lambda x, *others: function(x, *others) if x.dtype == np.float32 else None


_RULES = {function.__name__: function for function in (exp, expm1, log, log1p, tanh, power)}
_RULES |= {"sin": functools.partial(_sine, "sin", 0), "cos": functools.partial(_sine, "cos", 1)}
_RULES |= {name: functools.partial(_divided, name) for name in ("floor_divide", "remainder")}


@functools.lru_cache(4096)
def expanded(graph: Graph) -> Graph:
    return rewrite(graph, {name: _for_float32(rule) for name, rule in _RULES.items()})
