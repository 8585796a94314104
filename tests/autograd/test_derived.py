"""The derivatives that come from a kernel's graph, against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttml
from tests.autograd.support import leaf, values
from ttml import device
from ttml.autograd import grad, gradcheck, gradgradcheck


def row(method, x):
    return getattr(x, method)(axis=-1, keepdims=True)


KERNELS = {
    "arithmetic": lambda a, b: (a - b) * a / (b * b + 1) + a % 0.7 + a // 0.3 - (-b) % (a * a + 5),
    "powers": lambda a, b: np.power(abs(a), b) + np.sqrt(abs(b)) + np.exp2(a) + np.copysign(a, b),
    "logarithms": lambda a, b: np.log(a * a) * np.log1p(b * b) + np.expm1(a) * np.exp(b),
    "waves": lambda a, b: np.sin(a) * np.cos(b) * np.tanh(a * b) + a / (np.exp(b) + 1),
    "choices": lambda a, b: np.where(a > b, np.maximum(a * a, b), np.minimum(a, b * b) * np.floor(a)),
    "row sums": lambda a, b: (a - row("mean", a * b)) / np.sqrt(row("sum", a * a) + b * b),
    "a row's value plus a sum": lambda a, b: row("sum", a) + b,
    "row extremes": lambda a, b: row("max", a * b) * row("min", a + b),
    "row products": lambda a, b: row("prod", a + b),
    "column sums": lambda a, b: (a * b).sum(axis=0) / (a * a).sum(axis=0),
    "totals": lambda a, b: row("sum", a * b).sum(axis=0) * (a * b).sum(axis=0),
    "column extremes": lambda a, b: (a * b).max(axis=0) ** 2,
    "column products": lambda a, b: (a * b).prod(axis=0),
    "several results": lambda a, b: (a * b, row("sum", a * a), (a * b * b).sum(axis=0), a > b),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 1), (4,), ()], ids=str)
def test_to_second_order_with_any_broadcast(rng, name, shape):
    kernel, inputs = ttml.kernel(KERNELS[name]), [leaf(rng.normal(size=each)) for each in ((2, 3, 4), shape)]
    with device.configure(engine="numpy"):
        assert gradcheck(kernel, inputs, probes=2) and gradgradcheck(kernel, inputs, probes=2)
        assert gradcheck(kernel, [inputs[0].detach(), inputs[1]], probes=2)


@pytest.mark.parametrize("name", KERNELS)
def test_every_engine_runs_them(rng, name):
    arrays, found = [rng.normal(size=shape) for shape in ((3, 33), (3, 1))], []
    for engine in ["numpy", "tiles", *["llvm"] * device.settings.has_llvmlite()]:
        with device.configure(engine=engine):
            inputs = list(map(leaf, arrays))
            result = ttml.kernel(KERNELS[name])(*inputs)
            total = sum(each.sum() for each in (result[:3] if isinstance(result, tuple) else [result]))
            found.append(np.concatenate([each.numpy() for each in grad(total, inputs)], 1))
    for other in found[1:]:
        np.testing.assert_allclose(other, found[0], rtol=1e-3, atol=1e-4)


def test_groups_stay_apart(rng):
    kernel = ttml.kernel(lambda x: x.max(axis=0) * (x * x).sum(axis=0))
    assert gradgradcheck(lambda x: kernel(x, groups=1), [leaf(rng.normal(size=(2, 3, 4)))], probes=2)


def test_products_with_zeros_and_ties():
    x = leaf([[0.0, 2.0, 3.0], [0.0, 0.0, 3.0], [0.0, 0.0, 0.0]])
    for kernel in ttml.kernel(lambda x: row("prod", x)), ttml.kernel(lambda x: x.prod(axis=0)):
        assert gradcheck(kernel, [x]) and gradgradcheck(kernel, [x])
    assert values(grad(ttml.kernel(lambda x: x.min(axis=0))(x).sum(), x)[0].T[1]) == [0, 0.5, 0.5]


def test_a_branch_that_is_not_taken_and_a_sigmoids_tail_give_no_nan(engine):
    x = leaf([-200.0, 0.0, 4.0, 200.0])
    y = ttml.kernel(lambda x: np.where(x > 0, np.sqrt(x), 0) + 1 / (1 + np.exp(-x)))(x)
    for _ in range(3):
        (y,) = grad(y.sum(), x, create_graph=True)
        assert y.isfinite().all()


def test_a_view_of_the_bits_is_refused():
    cut = ttml.kernel(lambda x: (x.view(np.int32) & -65536).view(np.float32))
    with pytest.raises(device.KernelError, match="write the gradient by hand"):
        cut(leaf([1.0])).backward()


def test_a_gradient_by_hand_is_used_and_differentiated():
    kernel = ttml.kernel(lambda x, scale: np.rint(x) * scale)
    kernel.gradient(lambda grad, x, scale: grad * x * x * scale)
    x = leaf([3.0])
    (slope,) = grad(kernel(x, 2.0), x, create_graph=True)
    assert (slope.item(), grad(slope, x)[0].item()) == (18, 12)


STEPS = [
    lambda a, b: a * b,
    lambda a, b: a - b,
    lambda a, b: np.sin(a),
    lambda a, b: a / (1 + np.exp(b)),
    lambda a, b: row("sum", a),
    lambda a, b: row("mean", a) + b,
    lambda a, b: np.where(a > b + 0.123, a, b * b),
]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6))
def test_random_kernels(steps):
    def function(*nodes):
        for step, one, other in steps:
            nodes += (step(nodes[one % len(nodes)], nodes[other % len(nodes)]),)
        return nodes[-1]

    rng = np.random.default_rng(0)
    inputs = [leaf(rng.uniform(-1, 1, shape)) for shape in ((2, 3), (2, 1), (3,))]
    with device.configure(engine="numpy"):
        assert gradgradcheck(ttml.kernel(function), inputs, probes=2, atol=1e-6)
