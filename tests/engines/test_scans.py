"""Scans, gather and scatter, at the sizes and strides where the generated loops change."""

import numpy as np
import pytest

import ttml

SHAPES = [(1,), (700,), (3, 37), (37, 3), (5, 300, 19), (64, 128)]


def in_every_order(array, dtype):
    """Tensors of the same values, as they lie and transposed."""
    return ttml.tensor(array, dtype=dtype), ttml.tensor(array.T, dtype=dtype).permute(*reversed(range(array.ndim)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scans_along_each_axis(engine, rng, shape):
    array = rng.integers(-4, 5, shape)
    signs = np.where(array < 0, -1, 1)
    for axis in range(len(shape)):
        for x in in_every_order(array, ttml.float32):
            x = x.detach().requires_grad_()
            sums = x.cumsum(axis)
            sums.backward(gradient=x.detach())
            np.testing.assert_array_equal(sums.to_numpy(), array.cumsum(axis))
            np.testing.assert_array_equal(x.grad.to_numpy(), np.flip(np.flip(array, axis).cumsum(axis), axis))
        for x in in_every_order(signs, ttml.float32):
            np.testing.assert_array_equal(x.cumprod(axis).to_numpy(), signs.cumprod(axis))
        for x in (*in_every_order(array, ttml.bfloat16), *in_every_order(array, ttml.int32)):
            np.testing.assert_array_equal(x.cummin(axis).values.to_numpy(), np.minimum.accumulate(array, axis))


def test_a_running_maximum_keeps_a_nan_and_takes_booleans(engine):
    values, indices = ttml.tensor([1.0, 3.0, 3.0, np.nan, 9.0]).cummax(0)
    np.testing.assert_array_equal(values.to_numpy(), [1, 3, 3, np.nan, np.nan])
    assert indices.tolist() == [0, 1, 2, 3, 3]
    assert ttml.tensor([False, True, False]).cummax(0).values.tolist() == [False, True, True]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [ttml.bfloat16, ttml.int32])
def test_gather_and_scatter_along_each_axis(engine, rng, shape, dtype):
    array, others = rng.integers(-99, 99, (2, *shape))
    for axis, size in enumerate(shape):
        by_slice = rng.integers(size, size=[size if each == axis else 1 for each in range(len(shape))])
        for places in rng.integers(size, size=shape), by_slice:
            index, whole, written = ttml.tensor(places).expand(shape), np.broadcast_to(places, shape), array.copy()
            np.put_along_axis(written, whole, others, axis)
            for x, source in zip(in_every_order(array, dtype), in_every_order(others, dtype), strict=True):
                np.testing.assert_array_equal(x.gather(axis, index).to_numpy(), np.take_along_axis(array, whole, axis))
                np.testing.assert_array_equal(x.scatter(axis, index, source).to_numpy(), written)


@pytest.mark.parametrize("width", [1, 3, 21, 87, 4096])
def test_whole_slices_by_an_index_that_may_count_from_the_end(engine, rng, width):
    array, terms = rng.integers(-9, 9, (2, 7, width)), rng.integers(-9, 9, (2, 30, width))
    places = rng.integers(-7, 7, 30)
    sums, written = array.copy(), array.copy()
    np.add.at(sums, (slice(None), places), terms)
    written[:, places] = terms
    for x, source in zip(in_every_order(array, ttml.float32), in_every_order(terms, ttml.float32), strict=True):
        for index in ttml.tensor(places), ttml.tensor(places) + 0:  # from the host, and from a launch
            np.testing.assert_array_equal(x[:, index].numpy(), array[:, places])
            np.testing.assert_array_equal(x.index_add(1, index % 7, source).numpy(), sums)
            np.testing.assert_array_equal(x.index_copy(1, index, source).numpy(), written)
            with pytest.raises(IndexError, match="out of range for an axis of size 7"):
                x[:, index * 2]


def test_a_stray_index_raises_before_a_write_in_place_has_lost_anything(engine):
    x, places = ttml.zeros(4), ttml.tensor([1, 4])
    for write in (
        lambda: x.scatter_(0, places, 1.0),
        lambda: x.index_fill_(0, places, 1),
        lambda: x.index_add_(0, places, x[:2] + 1),
    ):
        with pytest.raises(IndexError, match="4 is out of range"):
            write()
    assert x.tolist() == [0, 0, 0, 0]


def test_host_work_that_threads_share(engine, rng):
    array, ends = rng.normal(size=(301, 700)).astype(np.float32), np.linspace(-2, 2, 9, dtype=np.float32)
    x = ttml.tensor(array)
    np.testing.assert_array_equal(x.topk(3).values.numpy(), -np.sort(-array)[:, :3])
    np.testing.assert_array_equal(x.median(0).values.numpy(), np.median(array, 0))
    np.testing.assert_array_equal(ttml.searchsorted(ends, x).numpy(), (ends < array[..., None]).sum(-1))
    squares = array.reshape(-1, 10, 10) + 20 * np.eye(10, dtype=np.float32)
    np.testing.assert_allclose(ttml.inverse(squares).numpy() @ squares - np.eye(10), 0, atol=1e-5)
    squares[-1] = 0
    with pytest.raises(ValueError, match="singular"):
        ttml.inverse(squares)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("greatest", [5, 2**31 - 1, np.nan])
def test_a_few_extremes_of_long_rows_keep_the_order_of_ties(engine, rng, largest, greatest):
    array = np.where(rng.random((3, 40, 200)) < 0.98, greatest, rng.integers(0, 4, (3, 40, 200)))
    expected = np.argsort(np.nan_to_num(array, nan=9) * (-1 if largest else 1), kind="stable")[..., :6]
    np.testing.assert_array_equal(ttml.topk(array, 6, largest=largest).indices.numpy(), expected)


def test_long_columns_are_copied_by_the_host_alone(engine, rng):
    array, weights = rng.normal(size=(2, 300, 256)).astype(np.float32)
    x, gradient = ttml.tensor(array, requires_grad=True), ttml.tensor(weights)
    with ttml.device.profile() as profile:
        shares, places = x.softmax(0), x.argmax(0)
        shares.backward(gradient=gradient)
    expected = np.exp(array) / np.exp(array).sum(0)
    np.testing.assert_allclose(shares.numpy(), expected, rtol=1e-5)
    np.testing.assert_allclose(x.grad.numpy(), expected * (weights - (expected * weights).sum(0)), atol=1e-6)
    np.testing.assert_array_equal(places.numpy(), array.argmax(0))
    assert [program.name for program in profile.programs] == ["softmax", "arg_extreme", "softmax_backward"]


def test_a_long_logcumsumexp_has_the_values_and_gradient_of_its_rows(engine, rng):
    array = rng.normal(size=(64, 300)).astype(np.float32) * 5
    x = ttml.tensor(array, requires_grad=True)
    whole, row = ttml.logcumsumexp(x, 1), ttml.logcumsumexp(x[0], 0)
    np.testing.assert_allclose(whole.numpy(), np.logaddexp.accumulate(array.astype(float), 1), atol=1e-5)
    grads = (ttml.autograd.grad(each, [x], x[0].detach())[0].numpy() for each in (whole[0], row))
    np.testing.assert_allclose(*grads, atol=1e-3)
