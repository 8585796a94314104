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
