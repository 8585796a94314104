"""Functions that NumPy lacks, written in the kernel vocabulary."""

import math
from collections.abc import Sequence

import numpy as np

from ttml.device.kernels.tracing import Block

# erf(x) = tanh(x * P(x * x)): a minimax fit of P on |x| <= 4, where erf reaches 1 in float32. Highest power first.
_ERF_TANH_FIT = (
    1.41866469e-07,
    -5.66866623e-06,
    8.76382037e-05,
    -0.000619786342,
    -0.000191829496,
    0.102769055,
    1.12837927,
)
_ERF_LIMIT = 4.0

_TANH_GELU_SCALE, _TANH_GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def as_float(x: Block) -> Block:
    return x if x.dtype.kind == "f" else x * 1.0


def polynomial(x: Block, coefficients: Sequence[float]) -> Block:
    """Horner's rule, highest power first."""
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


def erf_log_odds(x: Block, scale: float = 1.0, gain: float = 1.0) -> Block:
    """`gain * log((1 + erf(z)) / (1 - erf(z)))` at `z = scale * x`, for float32. The factors cost nothing."""
    degree = len(_ERF_TANH_FIT) - 1
    fit = [2 * gain * scale ** (2 * (degree - n) + 1) * c for n, c in enumerate(_ERF_TANH_FIT)]
    return x * polynomial(np.minimum(x * x, (_ERF_LIMIT / scale) ** 2), fit)


def erf(x: Block) -> Block:
    """Within 2e-7 in float32, and 1e-15 in float64."""
    if x.dtype != np.float64:
        return np.tanh(erf_log_odds(x, gain=0.5))
    # The series 2/sqrt(pi) * exp(-x^2) * sum (2x^2)^n x / (2n+1)!! has no cancellation; beyond 6, erf is 1.
    x = np.clip(x, -6.0, 6.0)
    twice_square, total = 2 * x * x, 1.0
    for n in range(110, 0, -1):
        total = total * twice_square / (2 * n + 1) + 1
    return np.clip(2 / math.sqrt(math.pi) * np.exp(-x * x) * x * total, -1.0, 1.0)


def normal_cdf(x: Block) -> Block:
    if x.dtype == np.float64:
        return 0.5 + 0.5 * erf(x * math.sqrt(0.5))
    return 1 / (1 + np.exp(erf_log_odds(x, scale=math.sqrt(0.5), gain=-1.0)))


def random_bits(element: Block, seed: Block) -> Block:
    """32 random bits for each element number. A 64-bit seed picks both where the sequence starts and how it mixes."""
    bits = element * 0x9E3779B1 + seed
    bits = ((bits ^ (bits >> 16)) + (seed >> 32)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def sigmoid(x: Block) -> Block:
    return 1 / (1 + np.exp(-as_float(x)))


def silu(x: Block) -> Block:
    return x * sigmoid(x)


def gelu(x: Block) -> Block:
    return x * normal_cdf(as_float(x))


def tanh_gelu(x: Block) -> Block:
    """(1 + tanh(u)) / 2 is the sigmoid of 2u, which does not cancel for negative x."""
    x = as_float(x)
    return x * sigmoid(x * (_TANH_GELU_SCALE + _TANH_GELU_SCALE * _TANH_GELU_CUBIC * (x * x)))
