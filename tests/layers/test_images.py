import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from tests.layers.support import jobs, launched, leaf
from tests.ops.table import images, volumes
from ttml import device
from ttml.device.ops.conv import patches

SHAPES = [(2, channels, 6, 4) for channels in (16, 256, 257, 512, 1000)]
VGG = [(1, 256, 56, 56), (1, 512, 28, 28), (1, 512, 14, 14)]


@pytest.mark.parametrize("shape", [*SHAPES, (3, 16, 1, 6), (3, 16, 6, 1), *VGG])
def test_max_pool_sends_each_gradient_to_the_first_maximum(engine, rng, shape):
    batch, channels, height, width = shape
    down, across = min(height, 2), min(width, 2)
    x = leaf(rng.integers(-8, 8, shape), ttml.bfloat16)
    y = ttml.max_pool2d(x, (down, across))
    upstream = rng.integers(1, 100, y.shape)
    y.backward(gradient=ttml.tensor(upstream, dtype=ttml.bfloat16))

    def by_window(array):
        cut = array.reshape(batch, channels, height // down, down, width // across, across)
        return cut.swapaxes(3, 4).reshape(*y.shape, -1)

    seen = by_window(x.to_numpy())
    first = seen.argmax(-1)[..., None] == np.arange(down * across)
    np.testing.assert_array_equal(y.to_numpy(), seen.max(-1))
    np.testing.assert_array_equal(by_window(x.grad.to_numpy()), first * upstream[..., None])


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("channels", "blocks"), [(16, 1), (256, 1), (257, 2), (512, 2), (1000, 4)])
def test_max_pool_takes_256_bfloat16_channels_at_a_time(channels, blocks, requires_grad):
    x = ttml.tensor(np.zeros((1, channels, 4, 4)), dtype=ttml.bfloat16, requires_grad=requires_grad)
    with device.profile() as profile:
        ttml.max_pool2d(x, 2)
    assert [program.blocks for program in profile.programs if program.name == "max_pool2d"] == [blocks]


@pytest.mark.parametrize(("kernel", "dilation"), [(3, 1), (5, 1), (5, 2)])
def test_a_window_of_minus_infinity_sends_its_gradient_to_its_first_pixel(engine, kernel, dilation):
    x, padding = leaf(np.full((1, 2, 8, 7), -np.inf, np.float32)), kernel // 2
    y = ttml.max_pool2d(x, kernel, 1, padding, dilation)
    y.backward(gradient=ttml.ones_like(y))
    expected = np.zeros(x.shape)
    for places in np.ndindex(y.shape[2:]):
        row, column = (next(at for at in range(place - padding, 99, dilation) if at >= 0) for place in places)
        expected[..., row, column] += 1
    np.testing.assert_array_equal(x.grad.numpy(), expected)


def test_max_pool_never_picks_its_padding(engine):
    y = ttml.max_pool2d(ttml.tensor(np.full((1, 2, 5, 4), -1.0)), 3, stride=1, padding=1)
    np.testing.assert_array_equal(y.to_numpy(), np.full((1, 2, 5, 4), -1.0))


@pytest.mark.parametrize("place", range(4))
def test_max_pool_keeps_nan(engine, place):
    values = np.where(np.arange(4) == place, np.nan, 1.0).reshape(1, 1, 2, 2)
    x = leaf(values)
    y = ttml.max_pool2d(x, 2)
    y.backward()
    assert np.isnan(y.item())
    np.testing.assert_array_equal(x.grad.to_numpy(), np.isnan(values))


@given(st.permutations(range(4)), st.integers(1, 2), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_any_view_can_be_an_image(order, step, kernel, stride, broadcast):
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=(1 if broadcast else 6, 7, 8, 9)), rng.normal(size=(2, 9, kernel, kernel))
    with device.configure(engine="numpy", numerics="float64"):
        x = ttml.broadcast_to(ttml.tensor(values), (6, 7, 8, 9)).permute(order)[:, :, 1::step]
        array = np.broadcast_to(values, (6, 7, 8, 9)).transpose(order)[:, :, 1::step]
        calls = [
            ("conv2d", weight[:, : array.shape[1]], None, stride),
            ("max_pool2d", kernel, stride),
            ("avg_pool2d", kernel, stride, kernel // 2),
        ]
        for name, *args in calls:
            result = getattr(ttml, name)(x, *args).to_numpy()
            np.testing.assert_allclose(result, getattr(images, name)(array, *args), atol=1e-12)
        normalized = ttml.batch_norm(x, None, None, training=True).to_numpy()
        np.testing.assert_allclose(normalized, images.batch_norm(array, None, None, training=True), atol=1e-12)


@pytest.mark.parametrize("channels", [2, 8])
def test_a_convolution_in_parts_has_the_right_gradients(monkeypatch, rng, channels):
    monkeypatch.setattr(patches, "PATCH_ELEMENTS", 1000 * channels)
    with device.configure(engine="numpy", numerics="float64"):
        x, weight, bias = (leaf(rng.normal(size=shape)) for shape in [(7, channels, 4, 8), (8, channels, 3, 3), 8])
        assert jobs(lambda: ttml.conv2d(x, weight, bias, padding=1)).count("matmul") == 3
        expected = images.conv2d(x.to_numpy(), weight.to_numpy(), bias.to_numpy(), padding=1)
        np.testing.assert_allclose(ttml.conv2d(x, weight, bias, padding=1).to_numpy(), expected, atol=1e-12)
        assert ttml.autograd.gradcheck(lambda *operands: ttml.conv2d(*operands, padding=1), [x, weight, bias])


def test_a_convolution_of_data_makes_no_gradient_for_it(rng):
    y = ttml.conv2d(ttml.tensor(rng.normal(size=(2, 3, 5, 5))), leaf(rng.normal(size=(4, 3, 3, 3)), ttml.bfloat16))
    names = jobs(y.backward)
    assert y.dtype is ttml.bfloat16
    assert names.count("matmul") == 1
    assert "fold" not in names


def test_batch_norm_of_channels_last_images_has_the_right_gradients(rng):
    def normalized(x, weight, bias):
        return ttml.batch_norm(x.permute(0, 3, 1, 2), None, None, weight, bias, training=True)

    assert ttml.autograd.gradcheck(normalized, [leaf(rng.normal(size=shape)) for shape in [(2, 3, 4, 5), 5, 5]])


def test_batch_norm_is_accurate_far_from_zero(engine, rng):
    x = ttml.tensor(1000 + rng.normal(size=(64, 3, 5)))
    expected = images.batch_norm(x.to_numpy().astype(np.float64), None, None, training=True)
    np.testing.assert_allclose(ttml.batch_norm(x, None, None, training=True).to_numpy(), expected, atol=2e-3)


@pytest.mark.parametrize("channels", [3, 17, 40])
def test_overlapping_windows_add_up_once_at_any_width(engine, rng, channels):
    """Their gradients are added in place, where a vector that overlapped the one before would count twice."""
    x, weight = leaf(rng.normal(size=(2, channels, 4, 21))), ttml.ones(1, channels, 3, 3)
    windows_over = np.outer([1, 2, 2, 1], np.convolve(np.ones(19), np.ones(3)))
    for y in ttml.conv2d(x, weight), ttml.avg_pool2d(x, 3, 1, divisor_override=1):
        x.grad = None
        y.backward()
        np.testing.assert_array_equal(x.grad.to_numpy(), np.broadcast_to(windows_over, x.shape))


@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_grid_sample_is_right_once_it_is_replayed(engine, rng, wanted):
    for _ in range(4):
        arrays = rng.normal(size=(2, 3, 5, 4)), rng.uniform(-1.2, 1.2, (2, 3, 6, 2))
        inputs = [ttml.tensor(a, ttml.float32, requires_grad=flag) for a, flag in zip(arrays, wanted, strict=True)]
        y, upstream = ttml.grid_sample(*inputs), rng.normal(size=(2, 3, 3, 6))
        np.testing.assert_allclose(y.numpy(), volumes.grid_sample(*arrays), atol=1e-5)
        y.backward(gradient=ttml.tensor(upstream, ttml.float32))
        steps = [rng.normal(size=a.shape) * flag for a, flag in zip(arrays, wanted, strict=True)]
        moved = volumes.grid_sample(*(a + 1e-7 * step for a, step in zip(arrays, steps, strict=True)))
        found = sum((x.grad.numpy() * step).sum() for x, step in zip(inputs, steps, strict=True) if x.requires_grad)
        assert found == pytest.approx(((moved - volumes.grid_sample(*arrays)) * upstream).sum() * 1e7, abs=1e-3)


def test_a_point_off_the_image_reads_no_pixel(engine):
    x, grid = np.full((1, 1, 2, 2), np.inf, np.float32), np.full((1, 1, 1, 2), 3, np.float32)
    assert ttml.grid_sample(x, grid).item() == 0


def test_a_dry_run_launches_the_same_programs():
    def step():
        nn = ttml.modules
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(3, 2), nn.AvgPool2d(2), nn.Flatten())
        x = ttml.ones(2, 3, 8, 8, requires_grad=True)
        return launched(lambda: ttml.cross_entropy(model(x), [1, 2]).backward())

    with device.dry_run():
        planned = step()
    assert planned == step()


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2, "mode": "bilinear"},
        {"scale_factor": 1.5, "mode": "bicubic"},
        {"size": (9, 40), "mode": "bilinear", "align_corners": True},
        {"size": (3, 5), "mode": "bilinear"},
        {"size": (6, 10), "mode": "bilinear", "antialias": True},
        {"size": (5, 7), "mode": "area"},
    ],
    ids=str,
)
def test_resizing_many_channels_and_its_transpose(engine, rng, options):
    """They are moved last, and results that repeat their weights are made from slices."""
    values, other = rng.normal(size=(2, 2, 9, 12, 20))
    y = ttml.interpolate(x := leaf(values), **options)
    y.backward(gradient=ttml.tensor(upstream := rng.normal(size=y.shape)))
    np.testing.assert_allclose(y.to_numpy(), volumes.interpolate(values, **options), atol=1e-5)
    expected = np.vdot(upstream, volumes.interpolate(other, **options))
    np.testing.assert_allclose(np.vdot(x.grad.to_numpy(), other), expected, atol=1e-3)
