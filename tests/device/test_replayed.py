"""An op that is replayed gives what its Python would."""

import numpy as np

import ttml
from ttml import device
from ttml.device.ops.views import slice_dim
from ttml.device.runtime.replayed import replayed


def counted():
    calls = []

    @replayed
    def op(x, y, scale):
        calls.append(scale)
        return x * y * scale + device.from_numpy(np.arange(3, dtype=np.float32)), None, slice_dim(y, 0, 1, None)

    return op, calls


def check(op, x, y, scale):
    total, nothing, view = op(x, y, scale)
    np.testing.assert_allclose(total.to_numpy(), x.to_numpy() * y.to_numpy() * scale + np.arange(3), atol=1e-5)
    np.testing.assert_array_equal(view.to_numpy(), y.to_numpy()[1:])
    assert nothing is None


def test_it_follows_new_values_offsets_and_constants(engine, rng):
    op, calls = counted()
    for start, scale in enumerate([2.0] * 4 + [3.0]):
        x, y = (ttml.tensor(rng.normal(size=(9, 3))).value for _ in range(2))
        check(op, slice_dim(x, 0, start, start + 2), slice_dim(y, 0, 5 - start, 7 - start), scale)
    assert calls == [2.0, 2.0, 3.0]


def test_one_tensor_given_twice_is_not_recorded_as_one(engine, rng):
    (op, _), (x, y) = counted(), (ttml.tensor(rng.normal(size=(2, 3))).value for _ in range(2))
    for operands in [(x, x)] * 3 + [(x, y)] * 2 + [(y, y)]:
        check(op, *operands, 2.0)


def test_a_network_repeats_its_bits_and_is_still_profiled(engine, rng):
    x, weight = (ttml.tensor(rng.normal(size=each), requires_grad=True) for each in [(4, 8, 8, 8), (8, 8, 3, 3)])

    def step():
        mean, variance = ttml.zeros(8), ttml.ones(8)
        y = ttml.batch_norm(ttml.conv2d(x, weight, padding=1), mean, variance, training=True)
        y = ttml.avg_pool2d(ttml.group_norm(ttml.max_pool2d(y, 3, 1), 2), 2)
        return [each.to_numpy() for each in (y, mean, variance, *ttml.autograd.grad((y * y).sum(), [x, weight]))]

    first = step()
    for _ in range(3):
        np.testing.assert_equal(step(), first)
    with device.profile() as profile:
        step()
    assert {"conv2d", "batch_norm", "conv2d_backward_weight"} <= {each.name for each in profile.programs}
