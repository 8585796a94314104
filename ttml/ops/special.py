"""The less common functions of each element: trigonometric, hyperbolic, and those of probability."""

import math

import numpy as np

from ttml.device.kernels import special
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.ops.pointwise import pointwise

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cosh",
    "digamma",
    "erfc",
    "erfinv",
    "exp2",
    "hypot",
    "lgamma",
    "logaddexp",
    "logit",
    "sinh",
    "tan",
    "xlogy",
]

_HALF_ROOT_PI = math.sqrt(math.pi) / 2


@pointwise(input=lambda grad, result: grad * (1 + result * result))
def tan(input: Block) -> Block:
    """The tangent."""
    return np.sin(input) / np.cos(input)


def _other_leg(x: Block) -> Block:
    return np.sqrt((1.0 - x) * (1.0 + x))


@pointwise(input=lambda grad, input: grad / _other_leg(input))
def asin(input: Block) -> Block:
    """The inverse sine."""
    return special.atan2(as_float(input), _other_leg(input))


@pointwise(input=lambda grad, input: -grad / _other_leg(input))
def acos(input: Block) -> Block:
    """The inverse cosine."""
    return special.atan2(_other_leg(input), as_float(input))


@pointwise(input=lambda grad, input: grad / (1 + input * input))
def atan(input: Block) -> Block:
    """The inverse tangent."""
    return special.atan2(as_float(input), np.ones_like(as_float(input)))


def _over_squares(x: Block, a: Block, b: Block) -> Block:
    squares = a * a + b * b
    return np.where(squares == 0, 0, x / squares)


@pointwise(
    input=lambda grad, input, other: grad * _over_squares(other, input, other),
    other=lambda grad, input, other: -grad * _over_squares(input, input, other),
)
def atan2(input: Block, other: Block) -> Block:
    """The angle of the point (other, input), from -pi to pi."""
    return special.atan2(as_float(input), as_float(other))


@pointwise(
    input=lambda grad, input, result: grad * (input / result), other=lambda grad, other, result: grad * (other / result)
)
def hypot(input: Block, other: Block) -> Block:
    """The root of the sum of two squares, without overflow."""
    a, b = abs(as_float(input)), abs(as_float(other))
    longer = np.maximum(a, b)
    length = longer * np.sqrt(1 + np.square(np.where(a == b, 1, np.minimum(a, b) / longer)))
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _cosh(x: Block) -> Block:
    root = np.exp(0.5 * abs(x))  # exp(x) overflows before cosh(x) does
    return 0.5 * root * root + 0.5 / root / root


def _sinh(x: Block) -> Block:
    root = np.exp(0.5 * abs(x))
    return np.copysign(-0.5 * np.expm1(-2.0 * abs(x)) * root * root, x)


@pointwise(input=lambda grad, input: grad * 0.5 * (np.exp(input) + np.exp(-input)))
def sinh(input: Block) -> Block:
    """The hyperbolic sine."""
    return _sinh(as_float(input))


@pointwise(input=lambda grad, input: grad * 0.5 * (np.expm1(input) - np.expm1(-input)))
def cosh(input: Block) -> Block:
    """The hyperbolic cosine."""
    return _cosh(as_float(input))


_HUGE = 2.0**28  # from here on, 1 is lost beside a square even in float64


@pointwise(input=lambda grad, input: grad / np.sqrt(input * input + 1))
def asinh(input: Block) -> Block:
    """The inverse hyperbolic sine."""
    x = abs(as_float(input))
    return np.copysign(
        np.where(x > _HUGE, np.log(x) + math.log(2), np.log1p(x + x * x / (1 + np.sqrt(1 + x * x)))), as_float(input)
    )


@pointwise(input=lambda grad, input: grad / np.sqrt((input - 1) * (input + 1)))
def acosh(input: Block) -> Block:
    """The inverse hyperbolic cosine."""
    x = as_float(input)
    return np.where(x > _HUGE, np.log(x) + math.log(2), np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)))


@pointwise(input=lambda grad, input: grad / ((1 - input) * (1 + input)))
def atanh(input: Block) -> Block:
    """The inverse hyperbolic tangent."""
    return 0.5 * (np.log1p(input) - np.log1p(-as_float(input)))


@pointwise(input=lambda grad, result: grad * result * math.log(2))
def exp2(input: Block) -> Block:
    """Two to the power of each element."""
    return np.exp2(as_float(input))


@pointwise(
    input=lambda grad, input, other: grad * special.sigmoid(input - other),
    other=lambda grad, input, other: grad * special.sigmoid(other - input),
)
def logaddexp(input: Block, other: Block) -> Block:
    """log(exp(input) + exp(other)), without overflow."""
    gap = np.where(input == other, 0, abs(as_float(input) - other))  # equal infinities have no difference
    return np.maximum(input, other) + np.log1p(np.exp(-gap))


@pointwise()
def logit(input: Block) -> Block:
    """The inverse of the sigmoid."""
    return np.log(input / (1.0 - input))


@pointwise(
    input=lambda grad, input, other: np.where((input == 0) & (other <= 0), 0, grad * np.log(other)),
    other=lambda grad, input, other: grad * input / other,
)
def xlogy(input: Block, other: Block) -> Block:
    """input times log(other), and zero where input is."""
    return np.where((input == 0) & (other == other), 0, input * np.log(other))


@pointwise(input=lambda grad, input: -grad * np.exp(-input * input) / _HALF_ROOT_PI)
def erfc(input: Block) -> Block:
    """1 - erf(x), accurate in the tail."""
    return special.erfc(as_float(input))


@pointwise(input=lambda grad, result: grad * np.exp(result * result) * _HALF_ROOT_PI)
def erfinv(input: Block) -> Block:
    """The inverse of erf."""
    return special.erfinv(as_float(input))


@pointwise(input=lambda grad, input: grad * special.in_float64(special.digamma, input))
def lgamma(input: Block) -> Block:
    """The logarithm of the gamma function's absolute value."""
    return special.in_float64(special.lgamma, input)


@pointwise()
def digamma(input: Block) -> Block:
    """The derivative of `lgamma`."""
    return special.in_float64(special.digamma, input)
