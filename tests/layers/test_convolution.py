"""The faster ways to convolve give what the definition gives, and are the same programs on the card."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttml
from tests.layers.support import jobs, launched, leaf
from tests.ops.running import TOLERANCES
from tests.ops.table import images
from ttml import device
from ttml.device.ops import conv
from ttml.device.ops.conv import winograd


def by_definition(x, weight, bias, upstream, stride, padding, dilation, groups):
    """The result and the gradients of the input and the weight, in float64, one tap at a time."""
    x, weight, upstream = (np.asarray(each, np.float64) for each in (x, weight, upstream))
    y = images.conv2d(x, weight, bias, stride, padding, dilation, groups)
    frame = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)])
    of_frame, of_weight = np.zeros_like(frame), np.zeros_like(weight)
    grad = upstream.reshape(len(x), groups, -1, *y.shape[2:])
    for tap in np.ndindex(weight.shape[2:]):
        axes = zip(tap, dilation, stride, y.shape[2:], strict=True)
        seen = (..., *(slice(at * gap, at * gap + step * (size - 1) + 1, step) for at, gap, step, size in axes))
        pixels, taps = frame[seen].reshape(len(x), groups, -1, *y.shape[2:]), weight[(..., *tap)]
        of_weight[(..., *tap)] = np.einsum("ngohw,ngchw->goc", grad, pixels, optimize=True).reshape(taps.shape)
        sent = np.einsum("ngohw,goc->ngchw", grad, taps.reshape(groups, -1, taps.shape[1]), optimize=True)
        of_frame[seen] += sent.reshape(of_frame[seen].shape)
    inside = (slice(margin, margin + size) for margin, size in zip(padding, x.shape[2:], strict=True))
    return y, of_frame[(..., *inside)], of_weight


def check(rng, shape, weight_shape, tolerance, stride=(1, 1), padding=(1, 1), dilation=(1, 1), groups=1, dtype=None):
    """Also checks the transposed convolution. Errors are relative to the largest value. Gives the jobs' names."""
    x, weight = (leaf(rng.normal(size=each), dtype or ttml.float32) for each in (shape, weight_shape))
    bias, shift, options = leaf(rng.normal(size=weight_shape[0])), rng.normal(size=shape[1]), (stride, padding)
    y = ttml.conv2d(x, weight, bias, *options, dilation, groups)
    upstream = ttml.tensor(rng.normal(size=y.shape), dtype=y.dtype)
    y.backward(gradient=upstream)
    expected = by_definition(*(each.to_numpy() for each in (x, weight, bias, upstream)), *options, dilation, groups)
    axes = zip(shape[2:], weight_shape[2:], *options, dilation, strict=True)
    extra = [(size + 2 * margin - (taps - 1) * gap - 1) % step for size, taps, step, margin, gap in axes]
    spread = ttml.conv_transpose2d(upstream, weight, leaf(shift), *options, extra, groups, dilation)
    pairs = zip((y, x.grad, weight.grad, spread), (*expected, expected[1] + shift[:, None, None]), strict=True)
    for found, wanted in pairs:
        np.testing.assert_allclose(found.to_numpy(), wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    return set(jobs(lambda: ttml.conv2d(x, weight, bias, *options, dilation, groups).backward(gradient=upstream)))


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=40)
@given(pairs(1, 5), pairs(1, 3), pairs(0, 4), pairs(1, 2), pairs(0, 5))
def test_depthwise_of_any_window(taps, stride, padding, dilation, room):
    axes = zip(taps, padding, dilation, room, strict=True)
    area = [max((count - 1) * gap + 1 - 2 * margin, 1) + more for count, margin, gap, more in axes]
    with device.configure(engine="numpy", numerics="float64"):
        check(np.random.default_rng(0), (2, 8, *area), (8, 1, *taps), 1e-12, stride, padding, dilation, groups=8)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (1, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(ttml.float32, 1e-6), (ttml.bfloat16, 2**-8)])
def test_depthwise_needs_no_matmul_and_rounds_once(engine, rng, taps, stride, dtype, tolerance):
    names = check(rng, (8, 19, 9, 7), (19, 1, taps, taps), tolerance, (stride, stride), groups=19, dtype=dtype)
    assert not names & {"matmul", "unfold"}


@pytest.mark.parametrize("groups", [1, 2])
def test_one_by_one_needs_no_patches(engine, rng, groups):
    names = check(rng, (3, 4, 5, 20), (6, 4 // groups, 1, 1), 1e-6, padding=(0, 0), groups=groups)
    assert not names & {"unfold", "fold"}


@pytest.mark.parametrize("options", [{"padding": (1, 0)}, {"padding": (0, 0), "stride": (2, 1)}])
def test_one_by_one_that_pads_or_skips(engine, rng, options):
    check(rng, (3, 4, 5, 6), (6, 4, 1, 1), 1e-6, **options)


@settings(max_examples=30)
@given(st.sampled_from([2, 4]), pairs(3, 10), pairs(0, 2), pairs(1, 9), st.integers(1, 3))
def test_winograd_of_any_size_and_padding(side, area, padding, channels, batch):
    with pytest.MonkeyPatch.context() as patch, device.configure(engine="numpy", numerics="float64"):
        patch.setattr(winograd, "best_tile", lambda *_: side)
        patch.setattr(conv, "plan_conv", conv.plan_conv.__wrapped__)  # so that no plan is kept
        patch.setattr(conv, "plan_transposed", conv.plan_transposed.__wrapped__)
        shapes = (batch, channels[0], *area), (*channels[::-1], 3, 3)
        assert "winograd" in check(np.random.default_rng(0), *shapes, 1e-12, padding=padding)


@pytest.mark.parametrize(
    ("shape", "filters"), [((10, 32, 30, 31), 48), ((8, 128, 8, 8), 512), ((8, 256, 4, 4), 256)], ids=str
)
def test_winograd_is_chosen_for_large_products_and_is_accurate(engine, rng, shape, filters):
    assert "winograd" in check(rng, shape, (filters, shape[1], 3, 3), TOLERANCES[ttml.float32])


def test_winograd_rounds_bfloat16_once(engine, rng):
    assert "winograd" in check(rng, (8, 64, 32, 32), (64, 64, 3, 3), 2**-8, dtype=ttml.bfloat16)


def test_winograd_is_not_for_small_products():
    def names(size):
        x, weight = ttml.ones(8, size, size, size), ttml.ones(size, size, 3, 3)
        return jobs(lambda: ttml.conv2d(x, weight))

    with device.dry_run():
        assert "winograd" in names(64)
        assert "winograd" not in names(8)


@pytest.mark.parametrize(("weight", "groups"), [((64, 64, 3, 3), 1), ((64, 1, 3, 3), 64), ((64, 64, 1, 1), 1)])
@pytest.mark.parametrize("choice", [{"numerics": "hardware"}, {"weight_dtype": ttml.bfloat8_b}])
def test_the_card_keeps_its_programs_and_its_arithmetic_keeps_its_products(weight, groups, choice):
    def step():
        x, filters = ttml.ones(8, 64, 32, 32, requires_grad=True), ttml.ones(weight, requires_grad=True)
        y = ttml.conv2d(x, filters, groups=groups)
        y.backward(gradient=y.detach())

    with device.dry_run():
        assert launched(step) == ["fill", "fill", "conv2d", "conv2d_backward_input", "conv2d_backward_weight"]
        with device.configure(**choice):
            names = jobs(step)
    assert "matmul" in names
    assert not {"winograd", "weighted_taps"} & set(names)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_trained_weight_is_read_where_it_lies(engine, rng, groups):
    start, x = rng.normal(size=(8, 8 // groups, 3, 3)), ttml.tensor(rng.normal(size=(2, 5, 5, 8))).permute(0, 3, 1, 2)
    weight = leaf(start)
    optimizer = ttml.optimizers.SGD({"weight": weight}, ttml.optimizers.SGDConfig(lr=0.5, momentum=0.9))
    assert "copy" in jobs(lambda: ttml.conv2d(x, weight, groups=groups))
    ttml.conv2d(x, weight, groups=groups).sum().backward()
    optimizer.step()
    assert "copy" not in jobs(lambda: ttml.conv2d(x, weight, groups=groups))
    expected = (start - 0.5 * weight.grad.to_numpy()).ravel()
    with ttml.no_grad():
        weight.view(-1)[3] = expected[3] = 7
    np.testing.assert_allclose(weight.to_numpy().ravel(), expected, atol=1e-5)
