import gc

import numpy as np
import pytest
from ttml.ops.attention import scaled_dot_product_attention as tt_attention

import ttml
from tests.layers.support import jobs, leaf
from tests.ops.table.attention import attention
from ttml import device
from ttml.ops import rope


@pytest.mark.parametrize("keywords", [{"is_causal": True}, {"dropout_p": 0.1}])
def test_memory_grows_linearly_with_the_context(keywords):
    def peak(context):
        gc.collect()
        with device.profile() as idle:  # other tests may have left tensors on the card
            pass
        with device.dry_run(), device.profile() as profile:
            q, k, v = (ttml.zeros(1, 2, context, 32, requires_grad=True) for _ in range(3))
            ttml.scaled_dot_product_attention(q, k, v, **keywords).backward()
        return profile.peak_dram_bytes - idle.peak_dram_bytes

    short, long = peak(1024), peak(4096)
    assert 3 * short < long < 4.2 * short  # whole score matrices would take 16 times as much


@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_row_is_zero_and_sends_no_gradient(engine, rng, additive):
    q, k, v = (leaf(rng.normal(size=(1, 1, 3, 4))) for _ in range(3))
    allowed = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 1]], bool)
    y = ttml.scaled_dot_product_attention(q, k, v, np.where(allowed, 0, -np.inf) if additive else allowed)
    y.backward()
    np.testing.assert_allclose(y.to_numpy(), attention(q.to_numpy(), k.to_numpy(), v.to_numpy(), allowed), atol=1e-6)
    assert not y.to_numpy()[0, 0, 1].any()
    assert not q.grad.to_numpy()[0, 0, 1].any()
    assert all(np.isfinite(each.grad.to_numpy()).all() for each in (q, k, v))


def test_without_a_mask_fewer_queries_are_the_last_ones(engine, rng):
    q, k, v = (ttml.tensor(rng.normal(size=(1, 2, 9, 4))) for _ in range(3))
    whole = tt_attention(q, k, v).to_numpy()
    np.testing.assert_allclose(tt_attention(q[:, :, 6:], k, v).to_numpy(), whole[:, :, 6:], atol=1e-6)


def test_a_mask_never_decides_the_dtype_and_bfloat16_operands_do(rng):
    wide, narrow = (leaf(rng.normal(size=(1, 1, 3, 4)), dtype) for dtype in (ttml.float32, ttml.bfloat16))
    ones = np.ones((1, 1, 3, 3))
    assert tt_attention(narrow, narrow, narrow, ttml.tensor(ones)).dtype is ttml.bfloat16
    assert tt_attention(wide, wide, wide, ttml.tensor(ones, dtype=ttml.bfloat16).get_value()).dtype is ttml.float32
    mixed = tt_attention(wide, narrow, wide)
    mixed.backward()
    assert (mixed.dtype, wide.grad.dtype, narrow.grad.dtype) == (ttml.bfloat16, ttml.float32, ttml.bfloat16)


def test_dropout_of_weights_differs_between_blocks_of_queries(engine):
    zeros = ttml.zeros(256, 4)
    weights = ttml.scaled_dot_product_attention(zeros, zeros, ttml.tensor(np.eye(256)), dropout_p=0.25).to_numpy()
    kept = weights != 0
    np.testing.assert_allclose(weights[kept], 1 / 256 / 0.75, rtol=1e-6)
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    assert (kept[:128] == kept[128:]).mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.02)


@pytest.mark.parametrize("context", [5, 150])
def test_the_backward_pass_drops_the_same_weights(rng, context):
    def dropped(*operands):
        return ttml.scaled_dot_product_attention(*operands, dropout_p=0.3, is_causal=True)

    assert ttml.autograd.gradcheck(dropped, [leaf(rng.normal(size=(2, context, 3))) for _ in range(3)], probes=8)


@pytest.mark.parametrize(("trained", "products"), [(0, 2), (1, 2), (2, 1)])
def test_only_the_needed_gradients_are_made(rng, trained, products):
    values = rng.normal(size=(3, 1, 2, 5, 4))
    every, one = [leaf(each) for each in values], [ttml.tensor(each) for each in values]
    one[trained].requires_grad = True
    tt_attention(*every).backward()
    assert jobs(tt_attention(*one).backward).count("matmul") == products
    np.testing.assert_array_equal(one[trained].grad.to_numpy(), every[trained].grad.to_numpy())


def test_llama_3_scaling_slows_only_the_long_wavelengths():
    params = rope.build_rope_params(2, 64, 500000.0, rope.RopeScalingParams(8192, 8.0, 4.0, 1.0))
    cos, sin = (table.to_numpy()[0, 0, 1, ::2] for table in (params.cos_cache, params.sin_cache))
    expected, bands = [], set()
    for pair in range(32):
        rate = 500000.0 ** (-pair / 32)
        wavelength = 2 * np.pi / rate
        blend = (8192 / wavelength - 1) / 3
        band = 0 if wavelength < 2048 else 1 if wavelength > 8192 else 2
        expected.append([rate, rate / 8, blend * rate + (1 - blend) * rate / 8][band])
        bands.add(band)
    assert bands == {0, 1, 2}
    np.testing.assert_allclose(np.arctan2(sin, cos), expected, rtol=1e-6)


@pytest.mark.parametrize("groups", [0, 1])
def test_no_heads_give_an_empty_result(engine, groups):
    q, k, v = (ttml.ones(2, heads, 5, 4, requires_grad=True) for heads in (0, groups, groups))
    out = ttml.scaled_dot_product_attention(q, k, v, is_causal=True)
    out.sum().backward()
    assert out.shape == q.grad.shape == (2, 0, 5, 4)
    for each in k, v:
        np.testing.assert_array_equal(each.grad.to_numpy(), np.zeros((2, groups, 5, 4)))


def test_each_head_draws_its_own_mask_and_every_engine_the_same(engine):
    def kept():
        ttml.manual_seed(0)
        zeros, values = ttml.zeros(2, 4, 96, 8), ttml.tensor(np.eye(96))
        return ttml.scaled_dot_product_attention(zeros, zeros, values, dropout_p=0.5).to_numpy().reshape(8, -1) > 0

    masks = kept()
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(8), atol=0.05)
    with device.configure(engine="numpy"):
        np.testing.assert_array_equal(masks, kept())


def test_a_long_context_gives_the_result_and_gradients_of_the_whole_scores(engine, rng):
    arrays = [rng.normal(size=(1, 2, 1100, 8)).astype(np.float32) for _ in range(4)]
    (q, k, v), upstream = map(leaf, arrays[:3]), arrays[3]
    y = ttml.scaled_dot_product_attention(q, k, v, is_causal=True)
    y.backward(gradient=ttml.tensor(upstream))
    powers = np.exp(arrays[0].astype(np.float64) @ arrays[1].mT / 8**0.5) * np.tri(1100)
    weights, by_weight = powers / powers.sum(-1, keepdims=True), upstream @ arrays[2].mT
    by_score = weights * (by_weight - (by_weight * weights).sum(-1, keepdims=True)) / 8**0.5
    expected = weights @ arrays[2], by_score @ arrays[1], by_score.mT @ arrays[0], weights.mT @ upstream
    for result, wanted in zip((y, q.grad, k.grad, v.grad), expected, strict=True):
        np.testing.assert_allclose(result.to_numpy(), wanted, atol=2e-5)
