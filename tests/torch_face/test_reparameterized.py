"""Weight norm and spectral norm through a module's life."""

import copy

import numpy as np
import pytest

import ttml.torch as torch
from ttml.torch import nn


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_a_copy_trains_by_itself_and_removal_keeps_the_function(name):
    layer, x = getattr(nn.utils, name)(nn.Linear(4, 3)), torch.randn(5, 4)
    layer(x)
    twin = copy.deepcopy(layer)
    twin(x).square().sum().backward()
    assert all(each.grad is not None for each in twin.parameters())
    assert all(each.grad is None for each in layer.parameters())
    expected = layer.eval()(x).numpy()
    getattr(nn.utils, f"remove_{name}")(layer)
    assert sorted(layer.state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer(x).numpy(), expected, rtol=1e-6)
