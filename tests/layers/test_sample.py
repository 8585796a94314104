import numpy as np
import pytest
from ttml.ops.sample import sample_op

import ttml

CHANCES = np.array([0.6, 0.3, 0.099, 0.001])


def draws(logits, *args, **keywords):
    return sample_op(ttml.tensor(logits), *args, **keywords).to_numpy()


@pytest.mark.parametrize("temperature", [0.5, 1, 3.0])
def test_draws_follow_the_softmax(engine, temperature):
    count = 40000
    tokens = draws(np.tile(np.log(CHANCES), (count, 1)), temperature, 1)
    expected = CHANCES ** (1 / temperature) / (CHANCES ** (1 / temperature)).sum()
    errors = np.bincount(tokens.ravel(), minlength=4) / count - expected
    assert (abs(errors) < 4 * np.sqrt(expected / count)).all()


def test_a_seed_repeats_and_the_next_is_unrelated(engine):
    first, again, second = (draws(np.zeros((10000, 4)), 1.0, seed) for seed in (7, 7, 8))
    np.testing.assert_array_equal(first, again)
    assert (first == second).mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("temperature", [0.0, 1.0, 1e6])
def test_masked_tokens_are_never_drawn(engine, temperature):
    tokens = draws(np.tile([0.0, 0.0, 50.0], (1000, 1)), temperature, 1, ttml.tensor([0.0, 0.0, 1e4]))
    assert tokens.max() < 2


def test_positions_choose_one_row_of_each_sequence(engine, rng):
    logits = rng.normal(size=(2, 1, 5, 33))
    tokens = draws(logits, 0.0, 1, positions=ttml.tensor([4, 1]))
    np.testing.assert_array_equal(tokens, logits[[0, 1], 0, [4, 1]].argmax(-1).reshape(2, 1, 1, 1))
    assert tokens.dtype == np.uint32
