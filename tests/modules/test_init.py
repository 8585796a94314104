import math

import ml_dtypes
import numpy as np
import pytest

import ttml
from ttml import init
from ttml.modules import Buffer, Parameter

SHAPE = (1, 1, 60, 140)


def test_draws_are_numpys_rounded_to_bfloat16():
    ttml.manual_seed(7)
    generator = np.random.default_rng(7)
    for name, arguments in ("uniform", (-1, 2)), ("normal", (1, 3)):
        made = getattr(init, name)(*arguments)(SHAPE)
        drawn = getattr(generator, name)(*arguments, SHAPE).astype(np.float32).astype(ml_dtypes.bfloat16)
        assert made.dtype is ttml.bfloat16 and made.get_value().layout is ttml.device.Layout.TILE
        np.testing.assert_array_equal(made.to_numpy(), drawn.astype(np.float32))
    assert ttml.autograd.AutoContext.get_instance().get_seed() == 7


@pytest.mark.parametrize(
    ("factory", "twin", "arguments", "mean", "std"),
    [
        (init.uniform, init.uniform_, (1, 3), 2, 3**-0.5),
        (init.normal, init.normal_, (1, 2), 1, 2),
        (init.constant, init.constant_, (2.5,), 2.5, 0),
        (init.zeros, init.zeros_, (), 0, 0),
        (init.ones, init.ones_, (), 1, 0),
        (init.xavier_uniform, init.xavier_uniform_, (2,), 0, 0.2),
        (init.xavier_normal, init.xavier_normal_, (), 0, 0.1),
        (init.kaiming_uniform, init.kaiming_uniform_, (5**0.5,), 0, 420**-0.5),
        (init.kaiming_normal, init.kaiming_normal_, (0, "fan_out", "relu"), 0, 30**-0.5),
    ],
)
def test_factories_and_their_twins(factory, twin, arguments, mean, std):
    init.manual_seed(0)
    made = [factory(*arguments)(SHAPE)]
    for target in ttml.zeros(SHAPE), Parameter(ttml.zeros(SHAPE)), Buffer(ttml.zeros(SHAPE)):
        assert twin(target, *arguments) is target and target.tensor.dtype is ttml.float32
        made.append(target.tensor)
    for values in (tensor.to_numpy() for tensor in made):
        assert values.mean() == pytest.approx(mean, abs=std / 20) and values.std() == pytest.approx(std, rel=0.04)
        assert (abs(values - mean).max() <= 1.75 * std) == ("normal" not in factory.__name__)


def test_a_convolutions_window_counts_in_its_fans():
    assert init.kaiming_normal()((100, 8, 5, 5)).to_numpy().std() == pytest.approx(0.1, rel=0.05)


def test_gains():
    names = ["linear", "conv2d", "sigmoid", "tanh", "relu", "selu"]
    assert list(map(init.calculate_gain, names)) == [1, 1, 1, 5 / 3, math.sqrt(2), 0.75]
    assert init.calculate_gain("leaky_relu", 0.2) == pytest.approx(1.3867504905630728)


def test_skipping_and_dry_runs_draw_nothing():
    state = init.get_generator_state()
    with init.skip():
        assert not init.normal()(SHAPE).to_numpy().any()
    with ttml.device.dry_run():
        assert init.normal()(SHAPE).shape == SHAPE
    first = init.normal()(SHAPE).to_numpy()
    init.set_generator_state(state)
    np.testing.assert_array_equal(init.normal()(SHAPE).to_numpy(), first)


def test_mistakes():
    with pytest.raises(ValueError, match="'swish'"):
        init.calculate_gain("swish")
    with pytest.raises(ValueError, match="'fan'"):
        init.kaiming_normal(mode="fan")
    with pytest.raises(ValueError, match="rank 2"):
        init.xavier_normal()((4,))


def test_what_cannot_fit_the_card_is_refused_before_the_host_draws_it():
    drawing = init.Initializer(lambda shape: pytest.fail("the values were drawn"))
    with ttml.device.configure(card="n150"), pytest.raises(ttml.device.OutOfMemoryError):
        drawing((1, 1, 100_000, 100_000))
    with pytest.raises(ValueError, match="negative size"):
        drawing((-1, 4))
