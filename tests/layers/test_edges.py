"""Extreme values and unusual operands of the losses, linear and embedding."""

import numpy as np
import pytest

import ttml
from tests.layers.support import launched, leaf


def test_cross_entropy_of_huge_and_impossible_logits(engine):
    x = leaf([[1e8, 1e8, -np.inf], [-3e4, 0, -np.inf]])
    losses = ttml.cross_entropy(x, [0, 0], reduction="none")
    losses.backward()
    np.testing.assert_allclose(losses.to_numpy(), [np.log(2), 3e4], rtol=1e-6)
    np.testing.assert_allclose(x.grad.to_numpy(), [[-0.5, 0.5, 0], [-1, 1, 0]], atol=1e-6)


def test_an_ignored_row_counts_for_nothing_even_if_it_is_nan(engine):
    x = leaf([[0.0, 0.0], [np.nan, np.inf]])
    loss = ttml.cross_entropy(x, [1, -100])
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    np.testing.assert_allclose(x.grad.to_numpy(), [[0.5, -0.5], [0, 0]], atol=1e-6)


def test_ignoring_every_row_gives_nan_but_spoils_no_gradient(engine):
    x = leaf(np.ones((2, 3)))
    loss = ttml.cross_entropy(x, [-100, -100])
    loss.backward()
    assert np.isnan(loss.item())
    assert not x.grad.to_numpy().any()


def test_unsigned_targets_may_hold_minus_100_wrapped(engine):
    targets = ttml.Tensor.from_numpy(np.array([[1], [-100]]).astype(np.uint32), ttml.Layout.ROW_MAJOR)
    assert ttml.ops.loss.nll_loss(ttml.tensor([[[[-1.0, -2.0]]], [[[-3.0, -4.0]]]]), targets).item() == 2


def test_a_mean_over_many_rows_stays_accurate(engine):
    loss = ttml.cross_entropy(ttml.zeros(300000, 3, dtype=ttml.bfloat16), np.zeros(300000, np.int32))
    assert loss.item() == pytest.approx(np.log(3), rel=1e-4)


def test_binary_losses_stay_finite_when_certain_and_wrong(engine):
    for loss, x, expected in [
        (ttml.binary_cross_entropy, leaf([0.0, 1.0, 1.0]), [100, 100, 0]),
        (ttml.binary_cross_entropy_with_logits, leaf([-500.0, 500.0, 500.0]), [500, 500, 0]),
    ]:
        each = loss(x, np.array([True, False, True]), reduction="none")
        each.backward()
        np.testing.assert_allclose(each.to_numpy(), expected, atol=1e-6)
        assert np.isfinite(x.grad.to_numpy()).all()


def test_class_weights_that_need_a_gradient_are_refused():
    with pytest.raises(ValueError, match="no gradient for weight"):
        ttml.cross_entropy(ttml.zeros(1, 2), [0], leaf([1.0, 2.0]))


@pytest.mark.parametrize("rows", [10, 300])
def test_repeated_ids_add_up_exactly_and_padding_gets_nothing(engine, rows):
    table = leaf(np.zeros((rows, 3)), ttml.bfloat16)
    ttml.embedding([2] * 1024 + [rows - 1, 5], table, padding_idx=-1).backward()
    expected = np.zeros((rows, 3))
    expected[2], expected[5] = 1024, 1  # a bfloat16 running sum would stop at 256
    np.testing.assert_array_equal(table.grad.to_numpy(), expected)


def test_float32_data_meets_bfloat16_weights_in_bfloat16(rng):
    x, weight = leaf(rng.normal(size=(3, 5))), leaf(rng.normal(size=(4, 5)), ttml.bfloat16)
    y = ttml.linear(x, weight)
    y.backward()
    assert (y.dtype, x.grad.dtype, weight.grad.dtype) == (ttml.bfloat16, ttml.float32, ttml.bfloat16)
    assert launched(ttml.linear(x.detach(), weight).backward).count("matmul") == 1


def test_a_norm_keeps_its_input_dtype(rng):
    x, gain = leaf(rng.normal(size=(3, 5)), ttml.bfloat16), leaf(np.ones(5))
    y = ttml.layer_norm(x, 5, gain)
    y.backward()
    assert (y.dtype, x.grad.dtype, gain.grad.dtype) == (ttml.bfloat16, ttml.bfloat16, ttml.float32)


def test_other_things_than_tensors_get_a_message():
    layer = ttml.modules.LinearLayer(2, 2)
    with pytest.raises(TypeError, match=r"linear: an operand is a Parameter; pass its \.tensor"):
        ttml.ops.linear.linear(ttml.ones(1, 2), weight=layer.weight)
    with pytest.raises(TypeError, match="conv2d: an operand is a NoneType"):
        ttml.conv2d(ttml.ones(1, 1, 2, 2), None)
    with pytest.raises(TypeError, match="updated in place"):
        ttml.batch_norm(ttml.ones(3, 2), np.zeros(2), np.ones(2), training=True)
