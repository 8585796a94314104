import numpy as np
import pytest

import ttml
from ttml.device.ops import sharding

DRAWS = {
    "rand_like": ttml.rand_like,
    "randn_like": ttml.randn_like,
    "uniform_": lambda x: x.uniform_(),
    "normal_": lambda x: x.normal_(),
    "multinomial": lambda x: ttml.multinomial(x, 16),
}


@pytest.mark.parametrize("name", DRAWS)
def test_chips_draw_apart_only_where_their_tensor_differs(engine, name):
    mesh = ttml.open_device_mesh(ttml.Mesh((2, 2)))
    batch = ttml.Tensor.from_numpy(np.ones((2, 32), np.float32), mapper=mesh.axis_mapper("dp", 0))
    on_chips = DRAWS[name](batch).to_numpy(composer=mesh.axis_mapper(None, 0)).tolist()
    assert on_chips[0] == on_chips[1] != on_chips[2] == on_chips[3]


def test_a_split_weight_that_is_redrawn_stays_split_and_its_small_updates_add_up(engine):
    ttml.open_device_mesh(ttml.Mesh((1, 2)))
    weight = ttml.modules.ColumnParallelLinear(32, 64).weight.tensor
    weight.data.uniform_(1, 2)
    start = sharding.to_whole(weight.value, weight.value)
    assert start.shape == (1, 1, 64, 32) and not np.array_equal(start[..., :32, :], start[..., 32:, :])
    for _ in range(100):
        weight.data.add_(0.001)
    np.testing.assert_allclose(sharding.to_whole(weight.value, weight.value), start + 0.1, rtol=2**-8)


def test_a_split_weights_gradient_accumulates_on_each_chip(engine):
    mesh = ttml.open_device_mesh(ttml.Mesh((1, 2)))
    split = mesh.axis_mapper("tp", 0)
    weight, term = (ttml.Tensor.from_numpy(np.float32([[1], [3]]), new_type=ttml.bfloat16, mapper=split) for _ in "wt")
    weight.requires_grad = True
    for _ in range(320):
        (weight * term).backward()
    assert weight.grad.to_numpy(composer=split).tolist() == [[320], [960]]
