"""Functions that NumPy lacks, written in the kernel vocabulary."""

import functools
import math
from collections.abc import Callable, Sequence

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

# Minimax fits to float32's precision, of the ratios that `erfc` and `erfinv` name. Highest power first.
_ERFC_FIT = (
    *(-0.0591201128, 0.0483460704, 0.0953272176, -0.103003771, -0.171867516),
    *(0.145741039, 0.558939219, 0.68716097, 0.510791372),
)
_ERFINV_FIT = (
    *(-0.0169095328, 0.030226179, 0.0626069176, -0.107982109, -0.0956218329, 0.19430162, 0.0627031613),
    *(-0.243536412, 0.0478225985, 0.228416845, -0.162832661, 0.367700668, 1.93146737, 2.10099384),
)
_ERFINV_CENTRE = math.sqrt(4 * 20.7)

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
    return keyed_bits(element, seed, seed >> 32)


def keyed_bits(element: Block, start: Block, key: Block) -> Block:
    """`random_bits` with the seed's halves apart, so that they may be tensors."""
    bits = element * 0x9E3779B1 + start
    bits = ((bits ^ (bits >> 16)) + key) * 0x85EBCA6B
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


def atan2(y: Block, x: Block) -> Block:
    """The series of the arctangent, on half of the angle to the nearer axis."""
    rise, run = abs(y), abs(x)
    slope = np.where(rise == run, np.sign(rise), np.minimum(rise, run) / np.maximum(rise, run))
    half = slope / (1 + np.sqrt(1 + slope * slope))
    terms = range(20 if half.dtype == np.float64 else 9)[::-1]
    angle = half * polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in terms])
    angle = np.where(rise > run, math.pi / 2 - angle, angle)
    return np.copysign(np.where(np.copysign(np.ones_like(x), x) < 0, math.pi - angle, angle), y)


def erfc(x: Block) -> Block:
    """In float32 it is `exp(-x * x) * q`, for q = 2 / (x + 2), times a polynomial in q."""
    if x.dtype == np.float64:
        return _wide_erfc(x)
    size = np.minimum(abs(x), 11.0)
    q, head = 2 / (size + 2), np.rint(size * 256) * (1 / 256)  # whose square is exact
    tail = np.exp(-head * head) * (np.exp((head - size) * (head + size)) * q * polynomial(q - 0.5, _ERFC_FIT))
    return np.where(x < 0, 2 - tail, np.where(x == 0, 1, tail))


def erfinv(x: Block) -> Block:
    """In float32 it is x times a polynomial in `log(4 - log(1 - x * x))`."""
    if x.dtype == np.float64:
        return _wide_erfinv(x)
    place = np.log((4 - np.log((1 - x) * (1 + x))) * (1 / _ERFINV_CENTRE))
    return x * np.where(abs(x) == 1, np.inf, polynomial(place, _ERFINV_FIT))


def _wide_erfc(x: Block) -> Block:
    """Erf's series near zero, and Laplace's continued fraction in the tail."""
    size = fraction = abs(x)
    for n in range(40, 0, -1):
        fraction = size + n / 2 / fraction
    series = polynomial(2 * x * x, [2 / math.prod(range(1, 2 * n + 2, 2)) for n in range(40)[::-1]])
    scale = np.exp(-x * x) / math.sqrt(math.pi)
    tail = np.where(size < 2.5, 1 - scale * size * series, scale / fraction)
    return np.where(x < 0, 2 - tail, tail)


def _wide_erfinv(x: Block) -> Block:
    """Winitzki's approximation, and two of Halley's steps."""
    size, log = abs(x), np.log1p(-x * x)
    middle = 2 / (math.pi * 0.147) + log / 2
    root = np.sqrt(-log / 0.147 / (np.sqrt(middle * middle - log / 0.147) + middle))
    for _ in range(2):
        step = (1 - size - _wide_erfc(root)) * np.exp(root * root) * (math.sqrt(math.pi) / 2)
        root = root - step / (1 + root * step)
    near_zero = math.sqrt(math.pi) / 2 * size * (1 + math.pi / 12 * size * size)  # where 1 - size loses digits
    return np.copysign(np.where(size == 1, np.inf, np.where(size < 1e-3, near_zero, root)), x)


_BERNOULLI = {12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_STIRLING_FROM = 10  # the recurrence moves an argument up by this much, to where the series holds


def in_float64(function: Callable[[Block], Block], x: Block) -> Block:
    """For the functions below, whose terms cancel."""
    return function(x.astype(np.float64)).astype(as_float(x).dtype)


def _sin_pi(x: Block) -> Block:
    """sin(pi * x), for |x| <= 1 / 2."""
    return x * polynomial(x * x, [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(21, 0, -2)])


def _climb(x: Block) -> tuple[Block, Block, Block]:
    """Reflects x to a positive z, and moves a small one up to where Stirling's series holds.

    Gives where it arrives, the product z (z + 1) ... of the steps, and that product's derivative.
    """
    z, last = np.where(x > 0, x, 1 - x), _STIRLING_FROM - 1
    is_small, product, slope = z < _STIRLING_FROM, 1.0, 0.0
    low = np.where(is_small, z, 1)
    for n in range(_STIRLING_FROM // 2):
        pair = low * (low + last) + n * (last - n)  # (z + n) (z + last - n)
        product, slope = product * pair, slope * pair + product
    slope = slope * (2 * low + last)
    return np.where(is_small, z + _STIRLING_FROM, z), np.where(is_small, product, 1), np.where(is_small, slope, 0)


def lgamma(x: Block) -> Block:
    w, product, _ = _climb(x)
    series = polynomial(np.square(1 / w), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]) * (1 / w)
    stirling = (w - 0.5) * np.log(w) - w + 0.5 * math.log(math.tau) + series
    steps = np.log(np.where(x > 0, product, abs(_sin_pi(x - np.rint(x))) / (math.pi * product)))
    value = np.where(x > 0, stirling, -stirling) - steps
    return np.where(np.isinf(x), np.inf, np.where((x == 1) | (x == 2), 0, value))


def _digamma_series(w: Block) -> Block:
    inverse = 1 / w
    square = inverse * inverse
    return np.log(w) - 0.5 * inverse - polynomial(square, [number / n for n, number in _BERNOULLI.items()]) * square


def digamma(x: Block) -> Block:
    (w, product, slope), rest = _climb(x), np.where(x > 0, 0.5, x - np.rint(x))
    value = _digamma_series(w) - slope / product
    reflection = np.where((rest == 0) & (x < 0), np.nan, math.pi * _sin_pi(0.5 - abs(rest)) / _sin_pi(rest))
    return np.where(x > 0, value, np.where(x == 0, np.copysign(np.inf, -x), value - reflection))


@functools.cache
def _gamma_slope_series(orders: int = 6, degree: int = 20) -> list[list[float]]:
    """For a large concentration a, the slope over the draw x is a power series in 1 / a and s = log(x / a).

    With c = log(a) - digamma(a) it solves h' / a - expm1(s) h = -s - c, one order of 1 / a at a time.
    """
    size = degree + 2 * orders
    over_expm1 = [1.0]  # s / expm1(s), lowest power first
    for power in range(1, size):
        over_expm1.append(-sum(each / math.factorial(power - n + 1) for n, each in enumerate(over_expm1)))
    series = [np.array(over_expm1)]
    for _ in range(1, orders):  # c only cancels the constant term of h'
        series.append(np.convolve(np.polynomial.polynomial.polyder(series[-1])[1:], over_expm1)[:size])
    return [each[:degree][::-1].tolist() for each in reversed(series)]


def gamma_draw_slope(concentration: Block, draw: Block) -> Block:
    """How a standard gamma draw moves with its concentration while its quantile stays the same.

    The incomplete gamma function's recurrence climbs to a concentration at which the series holds.
    """
    a, x = concentration.astype(np.float64), draw.astype(np.float64)
    top, log = a + _STIRLING_FROM, np.log(x)
    s = np.clip(log - np.log(top), -3.0, 3.0)  # beyond these the series has no weight, or the draw no chance
    slope = polynomial(1 / top, [polynomial(s, each) for each in _gamma_slope_series()]) / top
    gap = _digamma_series(top) - log
    for n in reversed(range(_STIRLING_FROM)):
        inverse = 1 / (a + n)
        slope, gap = (gap + x * slope) * inverse, gap - inverse
    return (slope * x).astype(draw.dtype)
