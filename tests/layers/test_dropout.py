import numpy as np
import pytest
from ttml.ops.dropout import dropout

import ttml
from tests.layers.support import leaf


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_survivors_are_scaled_and_get_the_gradient(engine, p):
    x = leaf(np.ones((200, 257)))
    y = ttml.dropout(x.T, p)
    y.backward()
    np.testing.assert_allclose(np.unique(y.to_numpy()), [0, 1 / (1 - p)], rtol=1e-6)
    np.testing.assert_array_equal(x.grad.to_numpy().T, y.to_numpy())
    assert (y.to_numpy() == 0).mean() == pytest.approx(p, abs=0.01)


def test_masks_are_unrelated_along_axes_and_between_calls(engine):
    x = ttml.broadcast_to(ttml.tensor(1.0), (200, 200))
    first, second = (ttml.dropout(x).to_numpy() for _ in range(2))
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert (a == b).mean() == pytest.approx(0.5, abs=0.01)


def test_the_seed_decides_the_mask_on_every_engine(engine):
    def mask():
        ttml.manual_seed(3)
        return ttml.dropout(ttml.ones(5, 33)).to_numpy()

    with ttml.device.configure(engine="tiles"):
        expected = mask()
    np.testing.assert_array_equal(mask(), expected)


def test_probability_zero_returns_the_same_tensor():
    x = ttml.ones(3)
    assert dropout(x, 0.0) is x
