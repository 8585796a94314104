"""A training step's functions, sums and layers against real ttnn on Tenstorrent's simulator."""

import numpy as np
import pytest

import ttml
from tests.device.bits import BFLOAT16, assert_same_bits, upload
from ttml import device, ops
from ttml.device import ComputeKernelConfig
from ttml.device.tensor.layout import tilize
from ttml.ops.feed_forward import gated

CARDS = {"wh": "n150", "bh": "p150"}
PRECISE = {"compute_kernel_config": ComputeKernelConfig()}


def load(path):
    arrays = np.load(path).items()
    return {key: (x.astype(np.uint32) << 16).view(np.float32) if x.dtype == np.uint16 else x for key, x in arrays}


def leaf(values):
    return ttml.Tensor(upload(values)).requires_grad_()


def gradient(op, x, grad):
    x = leaf(x)
    op(x).backward(ttml.Tensor(upload(grad)))
    return x.grad


def composite_silu(x):
    return ops.unary.silu(x, use_composite_bw=True)


@pytest.fixture(params=CARDS)
def chip(request, engine):
    with device.configure(numerics="hardware", card=CARDS[request.param]):
        yield request.param


def test_functions_of_every_bfloat16(shared_data, chip):
    tables = {key: x for key, x in load(shared_data / "golden" / "unary.npz").items() if key.startswith(chip)}
    assert len(tables) == {"wh": 11, "bh": 4}[chip]
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    every = device.from_bytes(tilize(bits).tobytes(), bits.shape, BFLOAT16)  # an upload would make all NaNs alike
    for key, expected in tables.items():
        name, x = key.split(".")[-1], ttml.Tensor(every).requires_grad_()
        if op := {"gelu_bw": ops.unary.gelu, "silu_bw": composite_silu}.get(name):
            op(x).backward(ttml.ones_like(x))
            results = [x.grad]
        else:
            results = [getattr(ttml, name)(x), getattr(device, name)(every)]
        for result in results:
            assert_same_bits(result.to_numpy().ravel(), expected.ravel(), key)


def embedding_gradient(given):
    ids = ttml.tensor(given["emb.ids"])
    grad = given["emb.g"].reshape(2, 1, 256, 64)
    return gradient(lambda table: ops.embedding.embedding(ids, table), np.zeros((1, 1, 32, 64)), grad)


def bias_gradient(given):
    x, weight = (ttml.zeros(*shape, dtype=BFLOAT16) for shape in ((4, 1, 128, 32), (1, 1, 64, 32)))
    grad = given["tall.x"].reshape(4, 1, 128, 64)
    return gradient(lambda bias: ops.linear.linear(x, weight, bias), np.zeros((1, 1, 1, 64)), grad)


def weight_gradient(given):
    x = leaf(given["emb.g"])
    return gradient(lambda w: ops.linear.linear(x, w), np.zeros((1, 1, 64, 64)), given["tall.x"][None, None])


def position_gradient(given):
    x = leaf(given["batch.x"])
    return gradient(lambda positions: x + positions, np.zeros((1, 1, 32, 64)), given["batch.x"])


def rope(given):
    return ops.rope.rope(leaf(given["rope.x"]), ops.rope.build_rope_params(64, 64, 500000.0))


def linear(given, biased):
    return ops.linear.linear(leaf(given["row.x"]), leaf(given["lin.w"]), leaf(given["lin.b"]) if biased else None)


def reduction(name, source, dim, keywords):
    return lambda given: getattr(device, name)(upload(given[source]), dim, **keywords)


RULES = {
    "gelu_bw": lambda given: gradient(ops.unary.gelu, given["ew.x"], given["ew.g"]),
    "silu_bw": lambda given: gradient(composite_silu, given["ew.x"], given["ew.g"]),
    "silu_mul": lambda given: gated(leaf(given["ew.x"]), leaf(given["ew.g"])),
    "mul_scalar": lambda given: leaf(given["ew.x"]) * 0.3,
    "add_scalar": lambda given: leaf(given["ew.x"]) + 0.3,
    **{
        f"{name}.{axis}.{setting}": reduction(name, source, dim, keywords)
        for name in ("sum", "mean")
        for axis, source, dim in (("last", "row.x", -1), ("rows", "tall.x", -2))
        for setting, keywords in (("precise", PRECISE), ("default", {}))
    },
    "sum.leading.precise": reduction("sum", "row.g", [0, 1, 2], PRECISE),
    "moreh_sum.rows": bias_gradient,
    "moreh_sum.last": lambda given: leaf(given["row.x"]).sum(-1),
    "moreh_sum.batch": position_gradient,
    "softmax.stable": lambda given: ttml.softmax(leaf(given["logits.x"]), -1),
    "embedding_bw": embedding_gradient,
    "rope": rope,
    "linear": lambda given: linear(given, biased=True),
    "linear_nobias": lambda given: linear(given, biased=False),
    "weight_grad": weight_gradient,
}


@pytest.fixture
def step(shared_data):
    arrays = load(shared_data / "golden" / "step.npz")
    return arrays, {key.removeprefix("in."): x for key, x in arrays.items() if key.startswith("in.")}


def test_ops_with_a_rule_are_exact(step, chip):
    arrays, given = step
    recorded = [name for name in RULES if f"{chip}.{name}" in arrays]
    assert len(recorded) == {"wh": 18, "bh": 20}[chip]
    for name in recorded:
        assert_same_bits(RULES[name](given).to_numpy().ravel(), arrays[f"{chip}.{name}"].ravel(), name)


def test_ops_without_a_rule_are_as_close_as_the_docs_say(step, chip):
    arrays, given = step
    preset = ComputeKernelConfig(fp32_dest_acc_en=False)
    stable = device.softmax(upload(given["logits.x"]), compute_kernel_config=preset).to_numpy()
    assert_same_bits(stable, arrays[f"{chip}.softmax.stable"])
    softmax = device.softmax(upload(given["logits.x"])).to_numpy()
    np.testing.assert_allclose(softmax, arrays[f"{chip}.softmax.default"], 0.06)
    slope = device.moreh_softmax_backward(upload(given["logits.p"]), upload(given["logits.g"]), 3).to_numpy()
    expected = arrays[f"{chip}.moreh_softmax_backward"]
    assert abs(slope - expected).max() <= 2.0**-7 * abs(expected).max()
    if chip == "bh":
        np.testing.assert_allclose(ops.unary.mean(leaf(given["loss.x"])).to_numpy(), arrays["bh.moreh_mean.all"], 2**-7)
