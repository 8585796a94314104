"""The faster ways to convolve give what the definition gives, and are the same programs on the card."""

import contextlib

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
from ttml.device.ops.conv import choice, winograd
from ttml.device.ops.conv.patches import Patches
from ttml.device.ops.conv.rewrites import JoinedGroups, SpaceToDepth, Turned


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


def area_for(taps, padding, dilation, room):
    """The least that the window fits, and `room` more."""
    axes = zip(taps, padding, dilation, room, strict=True)
    return [max((count - 1) * gap + 1 - 2 * margin, 1) + more for count, margin, gap, more in axes]


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=40)
@given(pairs(1, 5), pairs(1, 3), pairs(0, 4), pairs(1, 2), pairs(0, 5))
def test_depthwise_of_any_window(taps, stride, padding, dilation, room):
    area = area_for(taps, padding, dilation, room)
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


@contextlib.contextmanager
def forced(*kinds):
    """Whatever it costs, the last method that is of the first kind, around one of the next, and so on."""

    def nesting(method):
        return (type(method), *nesting(method.inner)) if hasattr(method, "inner") else (type(method),)

    def choose(*sizes):
        return [method for _, method in choice.candidates(*sizes) if nesting(method)[: len(kinds)] == kinds][-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conv, "choose", choose)
        patch.setattr(conv, "plan_conv", conv.plan_conv.__wrapped__)  # so that no plan is kept
        patch.setattr(conv, "plan_transposed", conv.plan_transposed.__wrapped__)
        yield


@contextlib.contextmanager
def exactly(*kinds):
    with device.configure(engine="numpy", numerics="float64"), forced(*kinds):
        yield


@settings(max_examples=50)
@given(
    st.sampled_from([4, 5, 6]), st.sampled_from([(3, 1), (2, 1), (4, 2), (6, 3)]), pairs(0, 7), pairs(1, 9), st.data()
)
def test_winograd_of_any_size_and_padding(points, window, room, channels, data):
    (taps, stride), batch = window, data.draw(st.integers(1, 3))
    padding, groups = data.draw(pairs(0, taps - 1)), data.draw(st.integers(1, 3 if stride == 1 else 1))
    area = area_for((taps, taps), padding, (1, 1), room)
    shapes = (batch, groups * channels[0], *area), (groups * channels[1], channels[0], taps, taps)
    with pytest.MonkeyPatch.context() as patch, exactly(SpaceToDepth if stride > 1 else winograd.Winograd):
        patch.setattr(winograd, "POINTS", {points: winograd.POINTS[points]})
        check(np.random.default_rng(0), *shapes, 1e-12, (stride, stride), padding, groups=groups)


@settings(max_examples=30)
@given(st.sampled_from([(1, 3), (3, 1), (1, 2), (2, 3)]), st.sampled_from([3, 32]), pairs(0, 9), st.data())
def test_winograd_of_a_signal_or_an_oblong_window(taps, channels, room, data):
    padding = [data.draw(st.integers(0, count - 1)) for count in taps]
    shapes = (2, channels, *area_for(taps, padding, (1, 1), room)), (channels + 1, channels, *taps)
    with exactly(winograd.Winograd):
        check(np.random.default_rng(0), *shapes, 1e-12, (1, 1), padding)


@settings(max_examples=40)
@given(st.sampled_from([(1, 8, 2), (2, 4, 1), (3, 3, 2), (1, 2, 1)]), pairs(1, 4), pairs(1, 2), pairs(0, 12), st.data())
def test_few_filters_with_any_window(sizes, taps, dilation, room, data):
    groups, channels, filters = sizes
    padding = [data.draw(st.integers(0, (count - 1) * gap)) for count, gap in zip(taps, dilation, strict=True)]
    shapes = (2, groups * channels, *area_for(taps, padding, dilation, room)), (groups * filters, channels, *taps)
    with exactly(Turned):
        check(np.random.default_rng(0), *shapes, 1e-12, (1, 1), padding, dilation, groups)


@settings(max_examples=40)
@given(st.booleans(), pairs(1, 4), pairs(1, 4), pairs(1, 3), pairs(0, 4), pairs(1, 2), pairs(0, 18))
def test_groups_with_any_window(joined, sizes, taps, stride, padding, dilation, room):
    shapes = (2, 12 * sizes[0], *area_for(taps, padding, dilation, room)), (12 * sizes[1], sizes[0], *taps)
    with exactly(JoinedGroups if joined else Patches):
        check(np.random.default_rng(0), *shapes, 1e-12, stride, padding, dilation, groups=12)


@pytest.mark.parametrize(
    ("kinds", "shape", "weight", "stride"),
    [
        ([winograd.Winograd], (10, 32, 30, 31), (48, 32, 3, 3), 1),
        ([winograd.Winograd], (8, 128, 8, 8), (512, 128, 3, 3), 1),
        ([winograd.Winograd], (8, 256, 4, 4), (256, 128, 3, 3), 1),
        ([JoinedGroups, winograd.Winograd], (8, 48, 16, 16), (48, 3, 3, 3), 1),
        ([JoinedGroups, Patches], (8, 24, 16, 16), (48, 2, 3, 3), 2),
        ([SpaceToDepth], (8, 64, 32, 32), (128, 64, 4, 4), 2),
        ([SpaceToDepth], (8, 3, 33, 32), (16, 3, 4, 4), 2),
        ([Turned], (4, 16, 9, 20), (3, 16, 5, 5), 1),
        ([Turned], (4, 3, 9, 20), (1, 3, 3, 3), 1),
        ([winograd.Winograd], (4, 3, 9, 20), (8, 3, 3, 3), 1),
        ([winograd.Winograd], (4, 32, 2, 301), (48, 32, 1, 3), 1),
        ([Patches], (8, 3, 20, 20), (12, 3, 5, 5), 1),
    ],
)
def test_each_method_is_accurate_in_parts(engine, rng, kinds, shape, weight, stride):
    padding = [min(taps - 1, 1) for taps in weight[2:]]
    with forced(*kinds):
        check(rng, shape, weight, TOLERANCES[ttml.float32], (stride, stride), padding, groups=shape[1] // weight[1])


def test_a_batch_that_gives_each_thread_many_pixels(engine, rng):
    check(rng, (16, 3, 32, 36), (8, 3, 3, 3), 1e-5)


def test_winograd_rounds_bfloat16_once(engine, rng):
    with forced(winograd.Winograd):
        check(rng, (8, 64, 32, 32), (64, 64, 3, 3), 2**-8, dtype=ttml.bfloat16)


def test_winograd_is_not_for_small_products():
    def names(size):
        x, weight = ttml.ones(32, size, size // 4, size // 4), ttml.ones(size, size, 3, 3)
        return jobs(lambda: ttml.conv2d(x, weight))

    with device.dry_run():
        assert "winograd" in names(256)
        assert "winograd" not in names(12)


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


def test_a_transposed_one_by_one_that_crops_as_much_as_it_adds(rng):
    x = rng.normal(size=(1, 1, 4, 4))
    y = ttml.conv_transpose2d(ttml.tensor(x), ttml.ones(1, 1, 1, 1), padding=1, output_padding=2, dilation=3)
    np.testing.assert_allclose(y.to_numpy()[0, 0], np.pad(x[0, 0, 1:, 1:], (0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("op", "reference", "gradient"),
    [
        (lambda x: ttml.cat([x, x], 1), lambda x: np.concatenate([x, x], 1), lambda g: g[:, :6] + g[:, 6:]),
        (lambda x: ttml.pad(x, (1, 0)), lambda x: np.pad(x, [(0, 0)] * 3 + [(1, 0)]), lambda g: g[..., 1:]),
        (lambda x: x[:, 2:], lambda x: x[:, 2:], lambda g: np.pad(g, [(0, 0), (2, 0), (0, 0), (0, 0)])),
    ],
    ids=["cat", "pad", "slice"],
)
def test_channels_stay_last_between_convolutions(engine, rng, op, reference, gradient):
    def channels_last(shape):
        return ttml.tensor(rng.normal(size=(shape[0], *shape[2:], shape[1]))).permute(0, 3, 1, 2)

    x = channels_last((2, 6, 4, 5)).detach().requires_grad_()
    y = op(x)
    upstream = channels_last(y.shape)
    (found,) = ttml.autograd.grad(y, x, upstream)
    np.testing.assert_array_equal(y.to_numpy(), reference(x.to_numpy()))
    np.testing.assert_allclose(found.to_numpy(), gradient(upstream.to_numpy()), rtol=1e-6)
    assert y.value.spec.strides[1] == found.value.spec.strides[1] == 1
