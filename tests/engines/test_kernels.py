"""A traced kernel gives what NumPy gives when it runs the same function on whole arrays."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttml import device
from ttml.device import DataType, Kernel
from ttml.device.kernels import special
from ttml.device.kernels.tracing import KernelError
from ttml.device.ops import views
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW

SPECIALS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-40, 1e-30, 88.7, 89.0, -200.0, 1e30, np.inf, -np.inf, np.nan]
UNARY = "exp expm1 exp2 log log1p log2 tanh sin cos sqrt floor ceil rint trunc sign absolute isnan isinf isfinite"
BINARY = "power maximum minimum copysign remainder floor_divide less not_equal logical_xor"
ON_INTEGERS = "floor_divide remainder left_shift right_shift maximum subtract multiply bitwise_xor greater_equal"


def run(function, *arrays, **keywords):
    tensors = [device.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arrays]
    return [result.to_numpy() for result in Kernel(function, "test").several(*tensors, **keywords)]


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_functions_are_accurate_over_the_whole_range(backend, name, rng):
    ufunc = getattr(np, name)
    sizes = np.exp(rng.uniform(-20, 20, 3000))
    x = np.concatenate([SPECIALS, sizes, -sizes, rng.uniform(-10, 10, 3000)]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = ufunc(x.astype(np.float64)).astype(np.float32)
    floor = 1e-9 if name in ("sin", "cos") else 2e-38
    np.testing.assert_allclose(run(ufunc, x)[0], expected, rtol=2e-6 if name == "exp2" else 6e-7, atol=floor)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_functions_in_float64(backend, name, rng):
    ufunc, edges = getattr(np, name), [5e-324, 1e-310, 1e308, 709.7, 709.8, -706.9, -707.1, -720, -745, -746, -1e300]
    sizes = np.exp(rng.uniform(-40, 40, 3000))
    x = np.concatenate([SPECIALS, edges, sizes, -sizes, rng.uniform(-2, 2, 3000), rng.uniform(-700, 700, 3000)])
    with np.errstate(all="ignore"), device.configure(numerics="float64"):
        np.testing.assert_allclose(run(ufunc, x)[0], ufunc(x), rtol=2e-13 if name == "exp2" else 1e-15)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_functions_at_every_pair_of_special_values(backend, name):
    ufunc, values = getattr(np, name), np.array(SPECIALS, np.float32)
    with np.errstate(all="ignore"):
        expected = ufunc(values[:, None], values)
    np.testing.assert_allclose(run(ufunc, values[:, None], values)[0], expected, rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("name", ON_INTEGERS.split())
def test_integer_functions_never_trap(engine, name, dtype):
    ufunc, values = getattr(np, name), np.array([0, 1, -1, 5, -7, 31, 32, 40, 2**31 - 1, -(2**31)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = ufunc(values[:, None], values)
    np.testing.assert_array_equal(run(ufunc, values[:, None], values)[0], expected)


@pytest.mark.parametrize(("numerics", "tolerance"), [("default", 5e-7), ("float64", 5e-15)])
def test_erf(engine, numerics, tolerance):
    x = np.concatenate([np.linspace(-7, 7, 2001), [1e-20, 1e30, -np.inf, np.nan]]).astype(np.float32)
    with device.configure(numerics=numerics):
        np.testing.assert_allclose(run(special.erf, x)[0], [math.erf(each) for each in x], rtol=tolerance)


def everything(x, per_row, per_column, scale):
    """Three passes, a value saved between them, and every kind of result."""
    powers = np.exp(x * scale - x.max(axis=-1, keepdims=True))
    total = powers.sum(axis=-1, keepdims=True)
    y = powers / total * per_column + per_row
    return y, total / x.shape[-1], y.sum(axis=0) * scale, total.max(axis=0), (y > 0).any(axis=-1, keepdims=True)


MIXED = Kernel(everything)


@given(st.sampled_from([1, 2, 17, 300, 2500]), st.sampled_from([1, 3, 5, 15, 16, 33, 130]), st.booleans())
def test_rows_columns_and_totals(engine, rows, width, transposed):
    rng = np.random.default_rng(rows * width)
    x, per_row, per_column = (rng.normal(size=s).astype(np.float32) for s in ((rows, width), (rows, 1), (width,)))
    tensor = views.transpose(device.from_numpy(x.T)) if transposed else device.from_numpy(x)
    results = MIXED.several(tensor, device.from_numpy(per_row), device.from_numpy(per_column), 0.5)
    for result, expected in zip(results, everything(x.astype(np.float64), per_row, per_column, 0.5), strict=True):
        np.testing.assert_allclose(result.to_numpy().reshape(expected.shape), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 5, 4100), (2, 5000, 9), (700, 2, 17), (1, 1, 70001), (2, 0, 3), (2, 37, 150)])
def test_totals_keep_groups_apart(backend, shape, rng):
    x = rng.integers(-9, 9, shape).astype(np.float32)
    np.testing.assert_array_equal(run(lambda x: x.sum(axis=0), x, groups=1)[0], x.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("shape", [(2, 3, 1), (3, 70, 301), (1, 2, 50021)])
def test_indices(engine, shape):
    _, row, column, element = run(lambda *all: all, np.zeros(shape, np.float32), ROW, COLUMN, ELEMENT)
    np.testing.assert_array_equal([row, column], np.indices(shape)[1:])
    np.testing.assert_array_equal(element.ravel(), np.arange(math.prod(shape)))


@pytest.mark.parametrize("width", [5, 19, 40003])
def test_an_output_may_be_an_operand(backend, width):
    x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
    tensor = device.from_numpy(x)
    Kernel(lambda x: x + 1)(tensor, out=tensor)
    np.testing.assert_array_equal(tensor.to_numpy(), x + 1)


def test_in_place_idioms_share_a_value_with_its_views(engine, rng):
    def cut(x):
        y = x * 3
        bits = y.view(np.uint32)
        bits &= 0xFFFF0000
        return np.add(y, 1, out=y)

    x = rng.normal(size=40).astype(np.float32)
    np.testing.assert_array_equal(run(cut, x)[0], cut(x))


def test_results_round_ties_away_and_keep_nan(backend):
    x = np.array([0x43008000, 0xC3008000, 0x43007FFF, 0x7FFFFFFF, 0x7F800001, 0x7F7FFFFF], np.uint32).view(np.float32)
    (rounded,) = run(lambda x: x * 1, x, dtype=DataType.BFLOAT16)
    np.testing.assert_array_equal(rounded, [129, -129, 128, np.nan, np.nan, np.inf])


def test_flushing_denormals_ends_with_the_kernel(engine):
    tiny = device.from_numpy(np.full(1 << 17, 1e-40, np.float32))
    Kernel(lambda x: x * 2, flush_denormals=True)(tiny)
    assert (tiny * 2).to_numpy().min() > 1e-40


def test_random_bits_are_uniform_and_differ_by_seed(engine):
    first, second = (
        run(special.random_bits, ELEMENT, seed, shape=(1 << 16,), dtype=DataType.UINT32)[0] for seed in (1, 1 << 40)
    )
    for bits in first, first ^ second, first[1:] ^ first[:-1]:
        assert np.abs((bits[:, None] >> np.arange(32) & 1).mean(axis=0) - 0.5).max() < 0.01


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: np.sort(x), "np.sort"),
        (lambda x: np.arctan(x), "np.arctan"),
        (lambda x: np.tan(x), "np.tan is outside .* cos, .* sin, "),
        (lambda x: x if x > 0 else -x, "branching"),
        (lambda x: x[0], "indexing"),
        (lambda x: x.sum(), "axis=None"),
        (lambda x: x - x.sum(axis=0), "across rows"),
        (lambda x: x.__imul__(2), "read-only"),
        (lambda x: x * np.ones(4), "ndarray"),
    ],
)
def test_leaving_the_vocabulary_names_the_call(function, named):
    with pytest.raises(KernelError, match=named):
        run(function, np.ones((4, 4), np.float32))


def test_long_formulas_of_a_bfloat16_hold_for_every_value(engine):
    def formula(x, other):
        return np.tanh(x) * np.exp(-abs(x)) * other

    every = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    x, other = device.from_numpy(every, DataType.BFLOAT16), np.linspace(1, 2, 1 << 16, dtype=np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(formula, x, other)[0], formula(every, other), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize(("rows", "width"), [(600, 16), (512, 100), (67, 300), (80, 1100), (3, 9000)])
def test_sums_of_products_and_a_row_for_each_row(engine, rows, width, rng):
    def formula(x, y, row):
        return (x * y).sum(axis=-1, keepdims=True), x.sum(axis=-1, keepdims=True), x * row - row, (y + row).sum(axis=0)

    arrays = [rng.integers(-9, 10, shape).astype(np.float32) for shape in ((rows, width), (rows, width), (1, width))]
    for result, expected in zip(run(formula, *arrays), formula(*arrays), strict=True):
        np.testing.assert_array_equal(result, expected.reshape(result.shape))


@pytest.mark.parametrize("offset", [-50, 0, 150, 290, 400])
@pytest.mark.parametrize("fill", [0.0, -np.inf])
def test_a_mask_up_to_a_column(engine, offset, fill, rng):
    def masked(x, row, column, offset):
        return np.where(column <= row + offset, x * 2, fill)

    x = rng.choice(np.float32(SPECIALS), (5, 20, 300))
    expected = masked(x, np.arange(20)[:, None], np.arange(300), offset)
    np.testing.assert_array_equal(run(masked, x, ROW, COLUMN, offset)[0], expected)


def test_numbers_are_read_at_each_launch(engine):
    kernel, x = Kernel(lambda x, number: x * (1 / number), "test"), device.from_numpy(np.ones(3, np.float32))
    results = [kernel(x, number).to_numpy()[0] for number in (2.0, 2.0, 4.0, 0.0, -0.0)]
    assert results == [0.5, 0.5, 0.25, np.inf, -np.inf]


def test_short_runs_under_short_broadcast_axes(engine, rng):
    x, by_tap = (rng.integers(-9, 10, shape).astype(np.float32) for shape in ((900, 1, 7, 1, 16), (2, 1, 2, 1)))
    np.testing.assert_array_equal(run(np.multiply, x, by_tap)[0], x * by_tap)
