"""Faults that users of similar libraries report, and the rules for dtypes."""

import numpy as np
import pytest

import ttml
from ttml import device


@pytest.fixture(params=["numpy", "llvm", "tiles"])
def any_engine(request):
    if request.param == "llvm":
        pytest.importorskip("llvmlite")
    with device.configure(engine=request.param):
        yield


def gradient(function, values):
    x = ttml.tensor(values, ttml.float32, requires_grad=True)
    function(x).backward()
    return x.grad.tolist()


def test_padding_is_never_data(any_engine):
    assert ttml.zeros(1, 10).exp().sum().item() == 10
    assert ttml.tensor([2.0, 3.0, 4.0]).prod().item() == 24
    assert ttml.zeros(2).softmax(0).tolist() == [0.5, 0.5]
    assert ttml.ones(1, 41, 41).mean(-1).tolist() == [[1.0] * 41]
    assert (-ttml.ones(3, 5)).amax().item() == -1


def test_reshape_sees_the_logical_shape(any_engine):
    assert ttml.arange(16).reshape(4, 4).reshape(2, 8).tolist() == [list(range(8)), list(range(8, 16))]
    values = np.arange(12 * 32.0).reshape(1, 12, 32)
    assert ttml.tensor(values).reshape(12, 32).tolist() == values[0].tolist()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow", "remainder", "maximum", "minimum"])
def test_a_broadcast_operands_gradient_is_summed(rng, name, order):
    large, small = (ttml.tensor(rng.uniform(1, 2, (2, 1, 4, width)), requires_grad=True) for width in (64, 1))
    stretched = small.detach().repeat(1, 1, 1, 64).requires_grad_()
    for other in small, stretched:
        getattr(ttml, name)(*(large, other)[::order]).backward()
    assert small.grad.shape == (2, 1, 4, 1)
    np.testing.assert_allclose(small.grad.numpy(), stretched.grad.numpy().sum(-1, keepdims=True), rtol=1e-5)


def test_gradients_at_special_points(engine):
    assert gradient(ttml.prod, [0, 2, 3]) == [6, 0, 0]
    assert gradient(ttml.prod, [0, 0, 3]) == [0, 0, 0]
    assert gradient(lambda x: x.prod((0, 2)), [[[0, 2], [1, 2]], [[3, 4], [3, 4]]]) == [
        [[24, 0], [24, 12]],
        [[0, 0], [8, 6]],
    ]
    assert gradient(ttml.amax, [5, 5, 1, 5]) == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])
    assert gradient(lambda x: ttml.maximum(x[0], x[1]), [2, 2]) == [0.5, 0.5]
    assert gradient(lambda x: x.max(0).values, [2, 2]) == [1, 0]
    assert gradient(ttml.std, [2, 2]) == gradient(ttml.norm, [0, 0]) == [0, 0]
    assert gradient(lambda x: x[[1, 1, 1]], [4, 5]) == [0, 3]


def test_a_cast_rounds_ties_as_an_upload_does(engine):
    assert ttml.tensor(128.5, ttml.bfloat16).item() == ttml.tensor(128.5).to(ttml.bfloat16).item() == 128


def test_long_bfloat16_sums_accumulate_in_float32(engine):
    ones = ttml.ones(2, 2**14, dtype=ttml.bfloat16, requires_grad=True)
    assert ones.sum(1).tolist() == ones.T.sum(0).tolist() == ones.cumsum(1)[:, -1].tolist() == [2**14] * 2
    ones[:, np.zeros(1024, int)].backward()
    assert ones.grad[0, 0].item() == 1024


def test_a_long_float32_sum_stays_accurate(engine):
    for count in 2**21, 2**21 - 9:  # the second is a prime
        assert ttml.full((count,), 0.1).mean().item() == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("foreign", [np.float64(2), np.int64(2), np.array(2.0), 2])
def test_a_foreign_number_keeps_the_graph_and_the_dtype(foreign):
    x = ttml.ones(2, dtype=ttml.bfloat16, requires_grad=True)
    y = foreign * x
    y.backward()
    assert (type(y), y.dtype, y.tolist(), x.grad.tolist()) == (ttml.Tensor, ttml.bfloat16, [2, 2], [2, 2])


def test_numpy_integers_serve_as_dims_and_sizes():
    one = np.int64(1)
    assert ttml.ones(one, 3).sum(one).unsqueeze(one).reshape(one)[one - 1].item() == 3


def test_an_array_works_on_either_side():
    x, array = ttml.tensor([[1.0, 2.0]], requires_grad=True), np.array([[3.0], [5.0]])
    assert (array - x).tolist() == (-(x - array)).tolist() == [[2, 1], [4, 3]]
    assert (array < x * 3).tolist() == [[0, 1], [0, 1]]
    (array @ x).backward()
    assert x.grad.tolist() == [[8, 8]]


@pytest.mark.parametrize(
    ("expression", "dtype", "values"),
    [
        (lambda f, b, i, m: f + b, ttml.float32, [2, 4]),
        (lambda f, b, i, m: b * 2.5, ttml.bfloat16, [2.5, 5]),
        (lambda f, b, i, m: i * 2, ttml.int32, [2, 4]),
        (lambda f, b, i, m: i * 2.5, ttml.float32, [2.5, 5]),
        (lambda f, b, i, m: i / i, ttml.float32, [1, 1]),
        (lambda f, b, i, m: i**3, ttml.int32, [1, 8]),
        (lambda f, b, i, m: i.mean(0, True), ttml.float32, [1.5]),
        (lambda f, b, i, m: b > 1, ttml.bool, [0, 1]),
        (lambda f, b, i, m: b * m, ttml.bfloat16, [0, 2]),
        (lambda f, b, i, m: m * 2 - 1, ttml.int32, [-1, 1]),
        (lambda f, b, i, m: m - ~m, ttml.int32, [-1, 1]),
        (lambda f, b, i, m: -m, ttml.int32, [0, -1]),
        (lambda f, b, i, m: f[None] @ b, ttml.bfloat16, [5]),
        (lambda f, b, i, m: ttml.where(f - 1, b, 0), ttml.bfloat16, [0, 2]),
        (lambda f, b, i, m: (f - 1.5).bool(), ttml.bool, [1, 1]),
        (lambda f, b, i, m: (f * -1.9).int(), ttml.int32, [-1, -3]),
        (lambda f, b, i, m: b.sum(0, True, dtype=ttml.float32), ttml.float32, [3]),
    ],
)
def test_result_dtypes(engine, expression, dtype, values):
    result = expression(
        *(ttml.tensor([1, 2], each) for each in (ttml.float32, ttml.bfloat16, ttml.int32)), ttml.tensor([False, True])
    )
    assert (result.dtype, result.tolist()) == (dtype, values)


def test_comparisons_with_numbers_that_the_dtype_lacks(engine):
    assert (ttml.tensor([0.1], ttml.bfloat16) == 0.1).item()
    ids = ttml.tensor([0, 2**32 - 100], ttml.uint32)
    assert (ids > -1).tolist() == (ids != -100).tolist() == [1, 1]


@pytest.mark.parametrize("value", [3e9, np.nan, -np.inf])
def test_a_cast_never_wraps(engine, value):
    with pytest.raises(OverflowError, match="does not fit INT32"):
        ttml.tensor([0.0, value]).to(ttml.int32)


def test_draws_follow_the_seed(engine):
    ttml.manual_seed(3)
    first, second = ttml.randn(5).tolist(), ttml.randn(5).tolist()
    ttml.manual_seed(3)
    given = [ttml.ops.rand([5], seed=seed).tolist() for seed in (1, 1, 2)]
    assert ttml.randn(5).tolist() == first != second
    assert given[0] == given[1] != given[2]


def test_a_bfloat16_draw_never_rounds_up_to_its_limit(engine):
    drawn = ttml.ops.rand([100, 100], seed=0)
    assert drawn.dtype is ttml.bfloat16
    assert 0.99 < drawn.amax().item() < 1


def test_neighbouring_draws_are_uncorrelated():
    drawn = ttml.ops.randn([300, 300], seed=0, dtype=ttml.float32).numpy()
    for a, b in (drawn[1:], drawn[:-1]), (drawn[:, 1:], drawn[:, :-1]), (drawn[:, 1:] ** 2, drawn[:, :-1] ** 2):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015


def test_tt_trains_gelu_variants():
    x = ttml.tensor([-3.0, 1.0])
    assert ttml.ops.unary.gelu(x, variant=device.GeluVariant.Tanh).tolist() == pytest.approx(
        [-0.0036374, 0.841192], 1e-4
    )
    with pytest.raises(ValueError, match="FastLut"):
        ttml.ops.unary.gelu(x, variant=device.GeluVariant.FastLut)


def test_under_hardware_numerics_ops_read_float32_as_bfloat16():
    with ttml.numerics("hardware"):
        x = ttml.tensor([257.0])
        assert ((x + x).dtype, (x + x).item(), x.detach().item()) == (ttml.bfloat16, 512, 257)


def test_a_write_to_windows_that_overlap_changes_one_element(engine):
    windows = ttml.arange(4.0).unfold(0, 2, 1)
    windows[0, 1] = 7
    windows += 1
    assert windows.tolist() == [[1, 8], [2, 3], [3, 4]]


def test_an_empty_vector_that_cat_leaves_out_still_widens_the_result():
    joined = ttml.cat([ttml.tensor([]), ttml.tensor([[1, 2]])])
    assert (joined.dtype, joined.tolist()) == (ttml.float32, [[1.0, 2.0]])
