import json

import pytest

import ttml
from ttml.common import schedulers as s
from ttml.common.config import SpeedrunSchedulerConfig
from ttml.optimizers import SGD, SGDConfig


def warm_then_halve(optimizer):
    children = [s.LinearScheduler(optimizer, 0.5, 1, 2), s.StepScheduler(optimizer, 1, 0.5)]
    return s.SequentialScheduler(optimizer, children, [2, 2])


schedules = pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda optimizer: s.CosineAnnealingScheduler(optimizer, 3), [1, 0.75, 0.25, 0, 0.25]),
        (lambda optimizer: s.StepScheduler(optimizer, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (lambda optimizer: s.LinearScheduler(optimizer, 0, 0.5, 2), [0, 0.25, 0.5, 0.5, 0.5]),
        (lambda optimizer: s.LambdaScheduler(optimizer, s.linear_warmup_lambda(4)), [0.25, 0.5, 0.75, 1, 1]),
        (warm_then_halve, [0.5, 0.75, 1, 0.5, 0.25]),
    ],
)


def two_groups():
    return SGD({"a": ttml.ones(1), "b": ttml.ones(1)}, SGDConfig(lr=1), [{"params": ["b"], "lr": 2}])


@schedules
def test_rates_from_step_zero(make, rates):
    optimizer = two_groups()
    scheduler = make(optimizer)
    for rate in rates:
        assert optimizer.get_group_lrs() == pytest.approx([rate, 2 * rate]) == scheduler.get_last_lrs()
        assert scheduler.get_last_lr() == pytest.approx(rate) == scheduler.get_current_lr()
        scheduler.step()


@schedules
def test_resuming(make, rates):
    first, resumed = make(two_groups()), make(two_groups())
    for _ in range(3):
        first.step()
    resumed.set_state_dict(json.loads(json.dumps(first.get_state_dict())))
    assert resumed.get_current_lr() == pytest.approx(rates[3])
    resumed.step()
    assert resumed.get_current_lr() == pytest.approx(rates[4])


def test_the_state_carries_the_settings():
    state = s.CosineAnnealingScheduler(two_groups(), 2, 0.5).get_state_dict()
    assert {"m_last_step", "m_last_lr", "m_last_lrs", "m_base_lr", "m_T_max"} <= set(state)
    other = s.CosineAnnealingScheduler(two_groups(), 100)
    other.set_state_dict(state)
    other.step()
    assert other.get_last_lr() == pytest.approx(0.75)
    with pytest.raises(ValueError, match="lacks m_step_size"):
        s.StepScheduler(two_groups(), 1).set_state_dict(state)


def test_a_sequence_holds_its_last_rate_and_its_children_count_their_own_steps():
    optimizer = two_groups()
    scheduler = s.SequentialScheduler(
        optimizer, [s.StepScheduler(optimizer, 1), s.CosineAnnealingScheduler(optimizer, 2)], [1, 2]
    )
    for _ in range(5):
        scheduler.step()
    state = scheduler.get_state_dict()
    assert (optimizer.get_lr(), state["scheduler_0/m_last_step"], state["scheduler_1/m_last_step"]) == (0, 1, 2)
    assert (state["m_current_scheduler_index"], state["m_current_step_in_scheduler"]) == (2, 0)


def test_a_callable_object_resumes_with_its_plain_attributes():
    class Halving:
        def __init__(self):
            self.factor, self.log = 1.0, print

        def __call__(self, step):
            self.factor /= 2
            return self.factor

    first, resumed = (s.LambdaScheduler(two_groups(), Halving()) for _ in range(2))
    first.step()
    resumed.set_state_dict(json.loads(json.dumps(first.get_state_dict())))
    resumed.step()
    assert resumed.get_last_lrs() == [0.25, 0.5]


def test_speedrun():
    betas = {"beta1_start": 0.5, "beta1_end": 1, "beta1_warmup_steps": 2}
    config = SpeedrunSchedulerConfig(max_lr=4, min_lr=1, warmup_steps=2, hold_steps=1, total_steps=6, **betas)
    scheduler = s.SpeedrunScheduler(config)
    assert [scheduler.lr_at(step) for step in range(8)] == [0, 2, 4, 4, 3, 2, 1, 1]
    assert [scheduler.beta1_at(step) for step in range(4)] == [0.5, 0.75, 1, 1]


def test_mistakes():
    optimizer = two_groups()
    with pytest.raises(ValueError, match="T_max is 0"):
        s.CosineAnnealingScheduler(optimizer, 0)
    with pytest.raises(ValueError, match="a duration for each"):
        s.SequentialScheduler(optimizer, [s.StepScheduler(optimizer, 1)] * 2, [5])
    with pytest.raises(ValueError, match="this optimizer"):
        s.SequentialScheduler(optimizer, [s.StepScheduler(two_groups(), 1)], [5])
