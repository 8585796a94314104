"""A whole model on the tiles engine, under hardware numerics, and at lower precision."""

import numpy as np
import pytest

import ttml
from tests.comparison.small_gpt import model_and_step
from tests.device.bits import BFLOAT4_B, BFLOAT8_B, BFLOAT16, FLOAT32, upload
from ttml import device
from ttml.device import ComputeKernelConfig, MathFidelity
from ttml.device.engines.tiles import memory


def loss_and_gradients(engine):
    with device.configure(engine=engine):
        model, step = model_and_step(FLOAT32, dropout=0.1)
        results = [
            step().to_numpy(),
            *(each.grad.to_numpy() for each in model.parameters().values()),
            step().to_numpy(),
        ]
    return np.concatenate([each.ravel() for each in results])


def test_a_step_on_tiles_matches_numpy_and_needs_its_masks(monkeypatch):
    np.testing.assert_allclose(loss_and_gradients("tiles"), loss_and_gradients("numpy"), rtol=1e-4, atol=1e-6)
    monkeypatch.setattr(memory, "masked", lambda values, mask, neutral: values)
    assert np.isnan(loss_and_gradients("tiles")[0])


@pytest.mark.parametrize(("numerics", "frozen"), [("default", False), ("hardware", True)])
def test_norm_gains_freeze_on_the_card(engine, numerics, frozen):
    with ttml.numerics(numerics):
        model, step = model_and_step()
        losses = [step().item() for _ in range(20)]
    gains = [tensor.to_numpy() for name, tensor in model.parameters().items() if name.endswith("gamma")]
    assert losses[-1] < 0.7 * losses[0]
    assert [(gain == 1).all() for gain in gains] == [frozen] * 3


@pytest.mark.parametrize("numerics", ["default", "hardware"])
def test_training_with_block_float_weights_at_low_fidelity(numerics):
    compute = ComputeKernelConfig(MathFidelity.LoFi, fp32_dest_acc_en=False)
    with device.configure(engine="numpy", numerics=numerics, compute=compute, weight_dtype=BFLOAT4_B):
        model, step = model_and_step()
        losses = [step().item() for _ in range(20)]
    assert losses[-1] < 0.7 * losses[0]
    assert {tensor.dtype for tensor in model.parameters().values()} == {BFLOAT16}


def test_a_weight_dtype_rounds_the_weight_but_not_its_gradient(engine):
    x = ttml.Tensor(upload([[0.25, 64]]), requires_grad=True)
    weight = ttml.Tensor(upload([[64, 0.25]]), requires_grad=True)
    with device.configure(weight_dtype=BFLOAT8_B):
        y = ttml.ops.linear.linear(x, weight)
        y.backward()
    assert (y.item(), y.dtype) == (16, BFLOAT16)
    assert (x.grad.to_numpy().tolist(), weight.grad.to_numpy().tolist()) == ([[64, 0]], [[0.25, 64]])


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x - 1,
        lambda x: x.log(),
        lambda x: x.sum() - 1,
        lambda x: x @ x - 1,
        lambda x: ttml.ops.linear.linear(x, x) - 1,
        lambda x: ttml.ops.loss.mse_loss(x, ttml.Tensor(upload([[1]], FLOAT32))),
    ],
)
def test_autograd_ops_read_float32_as_bfloat16_on_the_card(op):
    x = ttml.Tensor(upload([[1 + 2.0**-9]], FLOAT32))
    assert op(x).item() > 0
    with ttml.numerics("hardware"):
        assert (op(x).item(), op(x).dtype) == (0, BFLOAT16)
