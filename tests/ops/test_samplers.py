"""The gradient of a gamma draw, and the initialisers and fills that are made of draws."""

import math

import numpy as np
import pytest

import ttml
from ttml.torch.nn import init


def quantile_slope(a, x):
    """Minus the derivative of the distribution function by `a`, over the density: an integral over the nearer tail."""
    digamma = (math.lgamma(a * 1.0001) - math.lgamma(a * 0.9999)) / (0.0002 * a)
    upper = math.log(x) > digamma
    reach = math.log1p((60 + 12 * math.sqrt(a)) / x) if upper else -(60 / a + 12 / math.sqrt(a))
    u = np.linspace(0, 1, 20_001) ** 2 * reach
    return x * np.trapezoid((math.log(x) + u - digamma) * np.exp(a * u - x * np.expm1(u)), u)


@pytest.mark.parametrize("concentration", [0.01, 0.3, 1, 4, 9.5, 30, 1000])
def test_a_gamma_draw_keeps_its_quantile(engine, concentration):
    ttml.manual_seed(0)
    a = ttml.full((100_000,), float(concentration), requires_grad=True)
    drawn = ttml.standard_gamma(a)
    drawn.sum().backward()
    draws, slopes = drawn.numpy(), a.grad.numpy()
    assert slopes.mean() == pytest.approx(1, abs=0.05)  # as the mean is the concentration
    for place in np.argsort(draws)[[0, 1000, 50_000, 70_000, 99_000, -1]]:
        assert slopes[place] == pytest.approx(quantile_slope(concentration, float(draws[place])), rel=1e-4)


@pytest.mark.parametrize(("a", "b"), [(-1, 5), (7, 8), (-math.inf, -19), (0.95, 1.1), (21, math.inf)])
def test_a_truncated_normal_has_its_shape_in_any_interval(a, b):
    ttml.manual_seed(0)
    values = init.trunc_normal_(ttml.zeros(20_000), 1, 2, a, b).numpy()
    sign = -1 if b < 0 else 1
    tail = np.vectorize(lambda x: math.erfc(sign * (x - 1) / 2 / math.sqrt(2)))
    shares = (tail(a) - tail(np.quantile(values, [0.1, 0.5, 0.9]))) / (tail(a) - tail(b))
    assert a <= values.min() < values.max() <= np.float32(b)
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.015)


@pytest.mark.parametrize(
    ("dtype", "bounds", "low", "high"),
    [
        (ttml.int32, (), 0, 2**31 - 1),
        (ttml.uint32, (), 0, 2**32 - 1),
        (ttml.uint8, (), 0, 255),
        (ttml.bool, (), 0, 1),
        (ttml.float32, (), 0, 2**24),
        (ttml.bfloat16, (), 0, 256),
        (ttml.uint8, (200, None), 200, 255),
        (ttml.float32, (7,), 0, 6),
        (ttml.int32, (-3, 3), -3, 2),
    ],
)
def test_random_fills_the_range_of_its_bounds_or_its_dtype(dtype, bounds, low, high):
    ttml.manual_seed(0)
    values = ttml.zeros(10_000, dtype=dtype).random_(*bounds).numpy().astype(float)
    assert 0 <= values.min() - low <= (high - low) / 1000 >= high - values.max() >= 0
