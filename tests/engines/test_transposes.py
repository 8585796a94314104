"""Copies that transpose, which `llvm` makes a square at a time."""

import numpy as np
import pytest

import ttml
from ttml.device.ops.copies import copy


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16, ttml.uint8])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((8, 9), (1, 0)), ((3, 70, 131), (0, 2, 1)), ((2, 131, 15), (0, 2, 1)), ((17, 2, 3, 9), (3, 2, 1, 0))],
)
def test_every_element_reaches_its_place(engine, rng, dtype, shape, order):
    values = rng.integers(0, 256, (*shape[:-1], shape[-1] + 1))
    view = ttml.tensor(values, dtype=dtype)[..., 1:].permute(order)
    np.testing.assert_array_equal(copy(view.value).to_numpy(), values[..., 1:].transpose(order))
