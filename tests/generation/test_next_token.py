import numpy as np
import pytest

from ttml import device
from ttml.device.ops.random import next_token

CHANCES = (np.arange(200) + 0.5) / 200
PROBABILITIES = np.array([0.1, 0.4, 0.2, 0.3])


def draw(logits, chance, banned=(), temperature=1.0, top_k=4, top_p=1.0):
    return next_token(device.from_numpy(logits), np.array(banned, int), temperature, top_k, top_p, chance).item()


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 0, "banned": [1]}, [0, 0, 0, 1]),
        ({"banned": [0, 3]}, [0, 4, 2, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [1, 4, 2, 3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_p": 0.69}, [0, 4, 0, 3]),
        ({"top_p": 0.71}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ],
)
def test_even_chances_give_each_token_its_share(options, weights):
    ids = [draw(np.log(PROBABILITIES) - 100, chance, **options) for chance in CHANCES]
    np.testing.assert_allclose(np.bincount(ids, minlength=4) / len(ids), np.divide(weights, sum(weights)), atol=0.0051)


@pytest.mark.parametrize("chance", [0.0, 1 - 2**-53])
def test_the_extreme_chances_miss_banned_tokens(chance):
    assert draw(np.zeros(4), chance, banned=[0, 3]) in (1, 2)


def test_a_damaged_model_is_named():
    with pytest.raises(FloatingPointError, match="logit of nan"):
        draw(np.array([0, np.nan, 1, 2]), 0.5)
