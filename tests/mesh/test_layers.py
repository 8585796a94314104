"""Layers that fill their results piece by piece, on a batch that is split over chips."""

import numpy as np
import pytest

import ttml
from ttml.device.ops import sharding
from ttml.torch import nn

LAYERS = {
    "lstm": lambda: nn.LSTM(6, 4, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(6, 4, batch_first=True),
    "transposed": lambda: nn.ConvTranspose1d(4, 2, 3, 2),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "reflection": lambda: nn.ReflectionPad1d(2),
    "resizing": lambda: nn.Upsample(9, mode="linear"),
}


def outcome(name, batch, mapper=None):
    ttml.manual_seed(0)
    x = ttml.Tensor(sharding.distribute(batch, mapper), requires_grad=True)
    y = LAYERS[name]()(x)
    y = y[0] if isinstance(y, tuple) else y
    y.sin().sum().backward()
    return [sharding.compose(each, mapper) for each in (y.value, x.raw_grad)]


@pytest.mark.parametrize("name", LAYERS)
def test_each_chip_computes_its_own_examples(name, rng):
    batch = rng.standard_normal((4, 4, 6), np.float32)
    expected = outcome(name, batch)
    mapper = ttml.open_device_mesh(ttml.Mesh((2, 1))).axis_mapper("dp", 0)
    for ours, whole in zip(outcome(name, batch, mapper), expected, strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-5)
