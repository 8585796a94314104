"""The special functions at zeros, infinities and the ends of their domains, where the op table draws nothing."""

import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest

import ttml

VALUES = np.float32([0, -0.0, 1, -1, 0.5, -3, 1e-30, 89, -89, 1e30, np.inf, -np.inf, np.nan])


def assert_matches(result, expected):
    np.testing.assert_allclose(result.numpy(), expected, rtol=2e-5, atol=1e-38)


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "exp2"])
def test_functions_of_one_value_are_numpys(engine, name):
    with np.errstate(all="ignore"):
        assert_matches(getattr(ttml, name)(VALUES), getattr(np, name)(VALUES))


@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp"])
def test_functions_of_two_values_are_numpys(engine, name):
    pairs = np.array(list(itertools.product(VALUES, VALUES))).T
    with np.errstate(all="ignore"):
        assert_matches(getattr(ttml, name)(*pairs), getattr(np, name)(*pairs))


def test_tails_keep_their_relative_accuracy(engine):
    far = np.float32([2.4, 2.6, 5, 9])
    assert_matches(ttml.erfc(far), [math.erfc(each) for each in far])
    assert_matches(ttml.erfinv([1e-20, -1, 1, 1.5]), [1e-20 * math.sqrt(math.pi) / 2, -np.inf, np.inf, np.nan])
    assert_matches(ttml.lgamma([0, -2, 1, 2, 1e30]), [np.inf, np.inf, 0, 0, math.lgamma(1e30)])


def test_the_fitted_functions_reach_float32s_precision_everywhere(engine):
    def check(name, x, reference):
        expected = [reference(each) for each in x.tolist()]
        np.testing.assert_allclose(getattr(ttml, name)(x).numpy(), expected, rtol=1e-6)

    check("erfc", np.linspace(-6, 9, 3001, dtype=np.float32), math.erfc)
    near_one = (1 - np.geomspace(2.0**-24, 0.999, 3001)).astype(np.float32)
    check("erfinv", near_one, lambda x: -NormalDist().inv_cdf((1 - x) / 2) / math.sqrt(2))
    wide = np.concatenate([np.geomspace(1e-30, 1e30, 600), np.linspace(-30.005, 30.005, 3000)], dtype=np.float32)
    check("lgamma", wide, math.lgamma)
    assert_matches(ttml.erfc([0, np.inf, -np.inf, np.nan]), [1, 0, 2, np.nan])
    assert_matches(ttml.digamma([0, -0.0, -2, np.inf, 1e-30]), [-np.inf, np.inf, np.nan, np.inf, -1e30])


def test_resizing_spreads_an_infinity_only_to_the_results_that_read_it(engine):
    signal = ttml.tensor([[[np.inf, 1, 2, 3, 4, 5]]])
    assert np.isfinite(ttml.interpolate(signal, 11, mode="linear", align_corners=True).numpy()[0, 0, 2:]).all()
