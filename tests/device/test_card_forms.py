"""Each op's form on the card, on cases that need no reference data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from tests.device.bits import FLOAT32, assert_same_bits, upload
from tests.device.test_golden_step import composite_silu, gradient, leaf
from ttml import device, ops
from ttml.device import settings
from ttml.ops.feed_forward import gated

INF = np.inf


@pytest.fixture(params=["numpy", "llvm", "tiles"] if settings.has_llvmlite() else ["numpy", "tiles"])
def hardware(request):
    with device.configure(numerics="hardware", engine=request.param):
        yield


def values(tensor):
    return tensor.to_numpy().ravel().tolist()


def cut(x):
    return (np.asarray(x, np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


# What ttnn gave on the simulated Wormhole. Most are a step away from the nearest bfloat16 to the true value.
FUNCTIONS = {
    "exp": {2: 7.40625, -2: 0.134765625, 4: 54.75, 100: INF, -INF: 0},
    "gelu": {-6: 0, -5: -1.4901161193847656e-06, -5.5: -1.6391277313232422e-07, 3: 3},
    "tanh": {0.5: 0.4609375, -0.5: -0.4609375, 3: 0.9921875, INF: 1},
    "sigmoid": {2: 0.8828125, -0.375: 0.40625, -5: 0.0067138671875, -INF: 0},
    "silu": {2: 1.765625, -1.25: -0.27734375, -INF: -INF},
    "log": {1.5: 0.404296875, 2.75: 1.015625, 0: -INF, -1: INF},
    "sqrt": {2: 1.4140625, 0: 0, -1: INF},
    "rsqrt": {2: 0.70703125, 0: INF, -1: INF, INF: 0},
    "reciprocal": {3: 0.333984375, 0: INF, 2.0**126: 2.0**-126, 2.0**127: 0},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(hardware, name):
    assert values(getattr(ttml, name)(leaf(list(FUNCTIONS[name])))) == list(FUNCTIONS[name].values())


def test_the_chips_differ(hardware):
    with device.configure(card="p150"):
        assert values(leaf([2.0**126]).reciprocal()) == [0]


def test_gradients_of_activations(hardware):
    assert values(gradient(ops.unary.gelu, [3.25, -3.25, -10], [1, 2, 1])) == [
        1,
        -0.0120849609375,
        -7.610061635487855e-22,
    ]
    assert values(gradient(composite_silu, [2, -2, 1], [1, 1, 1])) == [1.0859375, -0.09130859375, 0.9296875]
    assert values(gated(leaf([2]), leaf([4]))) == [4 * 1.765625]


def test_float32_has_no_form(hardware):
    x = upload([2, 0.5], FLOAT32)
    np.testing.assert_allclose(device.exp(x).to_numpy(), np.exp([2, 0.5]), 3e-7)
    assert values(device.add(x, 2.0**-12)) == [2 + 2.0**-12, 0.5 + 2.0**-12]


def test_a_number_is_rounded_first(hardware):
    x = leaf([1.5])
    assert values(x * 1.0035) == [1.5]  # 1.50525 is nearer to 1.5078125
    assert values(x - 1.5035) == values(1.5035 - x) == [0]
    assert values(leaf([256]) + 0.875) == [258]


def test_a_mean_multiplies_by_a_cut_reciprocal(hardware):
    x = leaf(np.full((2, 384), 1.5))  # 1/384 is cut to 170/65536
    assert set(values(x.mean(-1)) + values(x.T.mean(0))) == {1.4921875}


def test_a_sum_drops_what_is_small_beside_its_neighbours(hardware):
    row = np.zeros((2, 16), np.float32)
    row[0, :3] = row[1, [0, 1, 8]] = 4096, -4096, 2.0**-6  # the engine adds in groups of eight
    assert values(leaf(row).sum(-1)) == values(leaf(row.T).sum(0)) == [0, 2.0**-6]
    assert values(leaf(row.T[:, None, None]).sum(0)) == [2.0**-6] * 2  # a batch is summed in float32


@pytest.mark.parametrize("shape", [(), (0,), (5,), (0, 3), (3, 0), (3, 1), (2, 3, 37)])
def test_sums_of_any_shape(hardware, rng, shape):
    x = rng.integers(-3, 4, shape).astype(np.float32)
    for dim in range(len(shape)):
        for keepdim in False, True:
            assert_same_bits(leaf(x).sum(dim, keepdim).to_numpy(), x.sum(dim, keepdims=keepdim) + 0)
        expected = np.exp(x) / np.exp(x).sum(dim, keepdims=True)
        np.testing.assert_allclose(ttml.softmax(leaf(x), dim).to_numpy(), expected, 0.03)
    assert leaf(x).sum().item() == x.sum()
    assert ttml.softmax(leaf(3.0), -1).item() == 1


def test_a_bias_gradient_sums_the_rows_of_the_whole_batch(hardware):
    grad = np.float32([4096, -4096, 2.0**-6, 0]).reshape(2, 1, 2, 1) * np.ones(3)
    x = leaf(np.zeros(grad.shape))
    assert values(gradient(lambda bias: ttml.linear(x, leaf(np.eye(3)), bias), np.zeros(3), grad)) == [0] * 3


def test_softmax_sums_in_bfloat16(hardware):
    """Beside 1, a bfloat16 DST has no room for 16 more values of exp(-9), so the true 0.94 comes out as 1."""
    x = np.float32([[0] + [-9] * 511])
    assert values(ttml.softmax(leaf(x), -1))[0] == 1


def test_a_bias_is_added_by_the_matrix_engine(hardware):
    assert values(ttml.linear(leaf([[16]]), leaf([[16]]), leaf([0.875]))) == [258]


def test_rope_rounds_its_tables_and_both_products(hardware):
    """At one radian: 3 * 0.5390625 is 1.6171875, and 1.9375 * 0.83984375 rounds to 1.625. The true value is -0.0094."""
    turned = ttml.rope(leaf([[3, 1.9375]]), position=1)
    assert values(turned)[0] == -0.0078125


def table_gradient(ids, grad, rows):
    return gradient(lambda table: ttml.embedding(ttml.tensor(ids), table), np.zeros((rows, grad.shape[-1])), grad)


def test_a_frequent_tokens_gradient_stops_growing(hardware):
    assert values(table_gradient(np.array([1] * 300 + [2]), np.ones((301, 1)), 3)) == [0, 256, 1]


@given(st.lists(st.integers(0, 6), max_size=40), st.integers(1, 35))
def test_embedding_backward_cuts_after_every_token(engine, ids, width):
    grad = cut(np.random.default_rng(width).normal(size=(len(ids), width)))
    expected = np.zeros((7, width), np.float32)
    for token, row in zip(ids, grad, strict=True):
        expected[token] = cut(expected[token] + row)
    with ttml.numerics("hardware"):
        assert_same_bits(table_gradient(np.array(ids, np.int32), grad, 7).to_numpy(), expected)


def test_layer_norm_keeps_its_mean_in_bfloat16(hardware):
    """The mean, 256.5, becomes 256 and the variance 1, where the true result is [-0.58, -0.58, -0.58, 1.73]."""
    assert values(ttml.layer_norm(leaf([[256, 256, 256, 258]]), 4)) == [0, 0, 0, 2]


def test_rms_norm_rounds_before_it_divides(hardware):
    """The true result is the gain itself, but 3 * 1.359375 is rounded up to 4.09375 first."""
    assert values(ttml.rms_norm(leaf([[3, 3]]), 2, leaf([1.359375] * 2), 0.0)) == [1.3671875] * 2


def test_cross_entropy_loses_the_gradient_of_a_sure_answer(hardware):
    """A probability of 0.9991 is rounded to 1 before the target's 1 is subtracted."""
    target = ttml.tensor(np.array([[0]]))
    grad = gradient(lambda x: ops.loss.cross_entropy_loss(x, target), [[[[7, 0]]]], [[[[1]]]])
    assert values(grad) == [0, pytest.approx(0.00091, 0.01)]


def test_silu_backward_loses_the_slope_of_a_saturated_sigmoid(hardware):
    """The sigmoid of 6.25 is rounded to 1, where the true slope is 1.01."""
    assert values(gradient(ops.unary.silu, [6.25], [1])) == [1]
    assert values(gradient(lambda gate: gated(gate, leaf([2])), [6.25], [1])) == [2]


def test_attention_keeps_its_weights_in_float32(hardware):
    """As a bfloat16, 1/15 is 0.34% too large, which would give 1.5078125."""
    query, keys = leaf(np.zeros((1, 4))), leaf(np.zeros((15, 4)))
    assert values(ttml.scaled_dot_product_attention(query, keys, leaf(np.full((15, 1), 1.5)))) == [1.5]


@pytest.mark.parametrize(("card", "scale"), [("n150", 1), ("p150", 1.0075)])
def test_wormhole_cuts_attentions_scale(hardware, card, scale):
    with device.configure(card=card):
        y = ttml.scaled_dot_product_attention(leaf([[1]]), leaf([[0], [-8]]), leaf([[0], [1]]), scale=1.0075)
    assert y.item() == pytest.approx(np.exp(-8 * scale), 0.01)


TARGETS = np.arange(70).reshape(2, 35) % 40
LAYERS = {
    "layer_norm": (lambda x, g, b: ttml.layer_norm(x, 40, g, b), [(2, 35, 40), (40,), (40,)]),
    "bare layer_norm": (lambda x: ttml.layer_norm(x, 40), [(3, 40)]),
    "rms_norm": (lambda x, g: ttml.rms_norm(x, 40, g), [(2, 35, 40), (40,)]),
    "cross_entropy": (lambda x: ops.loss.cross_entropy_loss(x, ttml.tensor(TARGETS)), [(2, 1, 35, 40)]),
    "ignored class": (lambda x: ttml.cross_entropy(x, ttml.tensor(TARGETS[0]), ignore_index=3), [(35, 40)]),
    "each loss": (lambda x: ttml.cross_entropy(x, ttml.tensor(TARGETS[0]), reduction="none"), [(35, 40)]),
    "smoothed": (lambda x: ttml.cross_entropy(x, ttml.tensor(TARGETS[0]), label_smoothing=0.1), [(35, 40)]),
    "silu": (ops.unary.silu, [(5, 40)]),
    "gate": (gated, [(5, 40), (5, 40)]),
    "attention": (
        lambda q, k, v: ttml.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        [(1, 2, 35, 8), (1, 1, 35, 8), (1, 1, 35, 8)],
    ),
}


@pytest.mark.parametrize("card", ["n150", "p150"])
@pytest.mark.parametrize("name", LAYERS)
def test_tt_trains_kernels_compute_their_functions(engine, rng, name, card):
    op, shapes = LAYERS[name]
    inputs = [cut(rng.normal(size=shape)) for shape in shapes]

    def run(numerics):
        with device.configure(numerics=numerics, card=card):
            leaves = [leaf(each) for each in inputs]
            y = op(*leaves)
            y.backward(ttml.Tensor(upload(cut(np.random.default_rng(1).normal(size=y.shape)), y.dtype)))
            return [each.to_numpy() for each in (y, *(x.grad for x in leaves))]

    for actual, expected in zip(run("hardware"), run("float64"), strict=True):
        assert np.linalg.norm(actual - expected) < 0.008 * np.linalg.norm(expected)


def test_the_cost_model_does_not_see_forms(rng):
    def programs(numerics):
        with ttml.numerics(numerics):
            x = leaf(rng.normal(size=(64, 64)))
            with device.profile() as p:
                ttml.softmax(ttml.layer_norm(ttml.gelu(x) * 0.3, 64) + x, -1).sum(-1)
        return [each.seconds for each in p.programs]

    assert programs("hardware") == pytest.approx(programs("default"), 0.05)  # the packers differ by a few passes
