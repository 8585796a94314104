"""A step that is one launch, in place, gives the bits of a launch for each parameter, and changes no other tensor."""

import contextlib
import copy

import numpy as np
import pytest

import ttml
from tests.optimizers.test_updates import EVERY_KIND
from ttml import torch
from ttml.device.runtime import foreach
from ttml.optimizers import create_optimizer

SHAPES = [(3, 5), (70,), (2, 3, 4, 5), (), (0, 2), (90, 70)]
OPTIMIZERS = {
    **{
        each["type"]: lambda weights, each=each: create_optimizer(each, dict(zip("abcdef", weights, strict=False)))
        for each in EVERY_KIND[:-1]
    },
    "torch.SGD": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    "torch.Adam": lambda weights: torch.optim.Adam(weights, amsgrad=True, maximize=True),
    "torch.RMSprop": lambda weights: torch.optim.RMSprop(weights, momentum=0.5, centered=True),
    "torch.Adagrad": lambda weights: torch.optim.Adagrad(weights, lr_decay=0.1),
    "torch.Adadelta": torch.optim.Adadelta,
    "torch.Adamax": torch.optim.Adamax,
    "torch.NAdam": torch.optim.NAdam,
    "torch.RAdam": lambda weights: torch.optim.RAdam(weights, weight_decay=0.1),
}


def step(optimizer, weights, rng, skipped=None):
    optimizer.zero_grad()
    for each in weights:
        if each is not skipped:
            (each * ttml.tensor(rng.normal(size=each.shape), each.dtype)).sum().backward()
    torch.nn.utils.clip_grad_norm_(weights, 3.0)
    optimizer.step()


def trained(name, rng, dtypes=(ttml.float32,), shapes=SHAPES, steps=4):
    weights = [
        ttml.tensor(rng.normal(size=shape), dtypes[number % len(dtypes)], requires_grad=True)
        for number, shape in enumerate(shapes)
    ]
    optimizer = OPTIMIZERS[name](weights)
    for number in range(steps):
        step(optimizer, weights, rng, skipped=weights[-1] if number == 5 else None)
    return optimizer, weights


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_bits_are_those_of_a_profiled_step(name, engine):
    runs = []
    for mode in ttml.device.profile, contextlib.nullcontext:
        with mode():
            _, weights = trained(name, np.random.default_rng(0), (ttml.float32, ttml.bfloat16), steps=9)
        runs.append([(each.to_numpy(), each.grad.to_numpy()) for each in weights])
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_stay_where_they_are(name, engine, rng):
    optimizer, weights = trained(name, rng)
    before = [(each.value.buffer.address, each.to_numpy()) for each in weights if each.numel()]
    step(optimizer, weights, rng)
    for (address, values), each in zip(before, (each for each in weights if each.numel()), strict=True):
        assert each.value.buffer.address == address and (each.to_numpy() != values).any()


@pytest.mark.parametrize(
    ("rule", "runs"),
    [
        (lambda weight, state: (weight - (state * 2 + weight), state * 2 + weight), [0]),
        (lambda weight, state: (weight - state, weight * 2), []),
        (lambda weight, state: (weight - state, weight), []),
        (lambda weight, state: (weight - state * 2 + state * state, state * 2), []),
    ],
)
def test_a_rule_that_reads_what_it_has_replaced_is_left_to_the_caller(rule, runs, engine):
    old = np.arange(10, dtype=np.float32).reshape(2, 5)
    held = [ttml.device.from_numpy(each) * 1.0 for each in old]
    kernel = ttml.device.Kernel(rule, "rule", in_place=True)
    assert list(foreach.overwrite(kernel, [held[:1], held[1:]], (ttml.float32,) * 2)) == runs
    np.testing.assert_array_equal([each.to_numpy() for each in held], rule(*old) if runs else old)


@pytest.mark.parametrize("name", ["AdamW", "torch.Adam"])
def test_what_else_reads_a_weight_or_its_state_keeps_its_values(name, engine, rng):
    optimizer, weights = trained(name, rng)
    snapshot = getattr(optimizer, "get_state_dict", None) or optimizer.state_dict
    for _ in range(3):  # the later rounds have a launch for these specs
        x = ttml.ones(3, 5, requires_grad=True)
        clone, pending = weights[1].detach().clone(), (x * weights[0]).sum()
        expected = [each.to_numpy() for each in weights[:2]]
        step(optimizer, weights, rng)
        pending.backward()
        np.testing.assert_equal([x.grad.to_numpy(), clone.to_numpy()], expected)
    state = snapshot()
    held = state["exp_avg"]["a"] if name == "AdamW" else state["state"][0]["exp_avg"]
    expected = held.to_numpy()
    for _ in range(3):
        step(optimizer, weights, rng)
    np.testing.assert_equal(held.to_numpy(), expected)


def test_views_aliases_and_arrays_follow_a_weight(engine, rng):
    optimizer, weights = trained("torch.Adam", rng, shapes=[(3, 5)] * 3)
    alias, row, array = weights[0].detach(), weights[1][1], weights[2].detach().numpy()
    moment = optimizer.state[weights[0]]["exp_avg"]
    for _ in range(3):
        step(optimizer, weights, rng)
    first, second, third = (each.to_numpy() for each in weights)
    np.testing.assert_equal([alias.to_numpy(), row.to_numpy(), array], [first, second[1], third])
    assert optimizer.state[weights[0]]["exp_avg"] is moment


def test_a_view_that_is_a_copy_follows_too(engine, rng):
    weight = ttml.tensor(rng.normal(size=(2, 3, 4, 5)), ttml.float32, requires_grad=True)
    optimizer, flat = torch.optim.SGD([weight], lr=0.1), weight.view(-1)
    weight.grad = ttml.ones(2, 4, 5, 3).permute(0, 3, 1, 2)  # channels last, which the weight becomes
    for _ in range(5):
        optimizer.step()
    np.testing.assert_equal(flat.to_numpy(), weight.to_numpy().ravel())


def test_a_copy_of_a_weight_trains_apart(engine, rng):
    optimizer, weights = trained("torch.SGD", rng)
    copies, expected = copy.deepcopy(weights), [each.to_numpy() for each in weights]
    step(optimizer, weights, rng)
    np.testing.assert_equal([each.to_numpy() for each in copies], expected)


@pytest.mark.parametrize("name", ["AdamW", "torch.Adam"])
def test_an_update_by_hand_in_bfloat16_is_not_left_behind_the_weight(name, rng):
    optimizer, (weight,) = trained(name, rng, (ttml.bfloat16,), [(64,)])
    with ttml.no_grad():
        weight.mul_(1.0001)
        for _ in range(3):
            optimizer.step()
        before = weight.to_numpy()
        weight.add_(0.0)
    np.testing.assert_equal(weight.to_numpy(), before)
