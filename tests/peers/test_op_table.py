"""The op table against PyTorch: values and gradients, on the same inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttml
from tests.ops import running
from tests.ops.table import TABLE
from tests.ops.table.row import Call, Input, floats, ints
from ttml import device

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = {row.name: row for row in TABLE}


def compare(row, call):
    ttml.manual_seed(0)
    torch.manual_seed(0)
    arrays = running.held_as(ttml.float32, call.arrays())
    with device.configure(engine="numpy"):
        results, grads = running.run(row, call, running.tensors(call, arrays))
    inputs = running.torch_tensors(torch, call, arrays, torch.float64)
    expected = running.several(call.bind(row.counterpart(torch), inputs)())
    for ours, theirs, weights in zip(results, expected, running.upstream(expected), strict=True):
        assert ours.dtype.is_floating_point == theirs.dtype.is_floating_point
        assert (ours.dtype is ttml.bool) == (theirs.dtype is torch.bool)
        running.assert_close(ours.to_numpy(), theirs.detach().numpy(), running.TOLERANCES[ttml.float32], row.random)
        if theirs.requires_grad:
            theirs.backward(torch.tensor(weights, dtype=theirs.dtype), retain_graph=True)
    if not row.random:
        wanted = [each.grad for each in inputs if each.grad is not None]
        for ours, theirs in zip(grads, wanted, strict=True):
            running.assert_close(ours.to_numpy(), theirs.numpy(), 4 * running.TOLERANCES[ttml.float32])


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_values_and_gradients(row):
    for number, call in enumerate(row.samples):
        print("sample", number)
        compare(row, call)


@pytest.mark.parametrize("row", running.differentiable(), ids=lambda row: row.name)
def test_second_derivatives(row):
    """PyTorch's fused attention has none, so its plain one stands in."""
    if row.name in ("ctc_loss", "hardsigmoid"):
        pytest.skip("PyTorch has none")
    for number, call in enumerate(row.samples):
        print("sample", number)
        arrays = running.held_as(ttml.float32, call.arrays())
        if "embedding" in row.name and not arrays[0].size:  # PyTorch cannot differentiate no ids twice
            continue
        with device.configure(engine="numpy"):
            ours = running.second_order(row, call, running.tensors(call, arrays))
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            theirs = running.second_order(row, call, running.torch_tensors(torch, call, arrays, torch.float64), torch)
        for one, other in zip(ours, theirs, strict=True):
            running.assert_close(one.to_numpy(), other.numpy(force=True), 8 * running.TOLERANCES[ttml.float32])


def at(*values):
    return Input(lambda rng: np.array(values, float), grad=True)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        *((name, Call(at(0, 1, -1))) for name in ("abs", "relu", "leaky_relu", "elu", "sign", "hardtanh")),
        *((name, Call(at(-3, 0, 3))) for name in ("hardsigmoid", "hardswish")),
        ("clamp", Call(at(-1, 0, 1, 2), -1, 1)),
        ("pow", Call(at(0, 0, 0, 2), at(0, 1, 2, 0))),
        ("pow", Call(at(0, 2), 0)),
        ("maximum", Call(at(1, 2, np.nan), at(1, 3, 0))),
        ("minimum", Call(at(1, 2, np.nan), at(1, 3, 0))),
        ("amin", Call(at(1, 1, 2))),
        ("max", Call(at(2, 2, 1))),
        ("max", Call(at(2, 2, 1), 0)),
        ("std", Call(at(2, 2, 2))),
        ("norm", Call(at(0, 0))),
        ("prod", Call(at([0, 2, 3], [0, 0, 3], [1, 2, 3]), 1)),
        ("softmax", Call(at(0, -np.inf, 1), 0)),
        ("logsumexp", Call(at(0, -np.inf, 1), 0)),
    ],
)
def test_gradients_at_kinks_and_ties(name, call):
    compare(ROWS[name], call)


@settings(max_examples=150)
@given(st.data())
def test_mixed_keys(data):
    shape = (3, 3, 3, 3)
    items = st.sampled_from([0, -1, None, slice(None), slice(1, None), slice(0, 3, 2), [2, 0], ints(2, 1, high=3)])
    key = tuple(data.draw(st.lists(items, max_size=4)))
    if data.draw(st.booleans()):
        cut = data.draw(st.integers(0, len(key)))
        key = (*key[:cut], ..., *key[cut:])
    compare(ROWS["Tensor.__getitem__"], Call(floats(*shape), key))
    compare(ROWS["Tensor.__setitem__"], Call(floats(*shape), key, 0.5))


def test_the_benchmark_runs(capsys):
    from benchmarks import ops

    ops.main(["ops.binary.add", "--seconds", "1e-6"])
    assert capsys.readouterr().out.count("geometric mean") == 4
