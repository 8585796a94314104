import copy
import json

import numpy as np
import pytest

import ttml
from tests.models.small import gpt, loss_of, train, values
from tests.optimizers.single import Single
from ttml.device.runtime.capture import capture
from ttml.optimizers import create_optimizer

ADAMS = [
    {"type": "AdamW"},
    {"type": "MorehAdamW", "amsgrad": True},
    {"type": "AdamWFullPrecision"},
    {"type": "AdamWComposite", "kahan_summation": True},
]
EVERY_KIND = [*ADAMS, {"type": "SGD", "momentum": 0.9}, {"type": "Muon"}]
ONES = np.ones((1, 1, 16, 256))


def kinds(options):
    return pytest.mark.parametrize("options", options, ids=lambda each: each["type"])


@kinds([*ADAMS, {"type": "SGD"}])
def test_small_updates_add_up_in_bfloat16(engine, options):
    weight = Single(ONES, lr=1e-3, weight_decay=0, **options).step(1, times=100)
    assert weight.mean() == pytest.approx(0.9, abs=0.002) and weight.std() < 0.025


def test_muons_small_updates_add_up_too():
    exact, rounded = (Single(ONES, each, type="Muon", lr=0.05).step(1, 40) for each in (ttml.float32, ttml.bfloat16))
    assert 1 - rounded.mean() == pytest.approx(1 - exact.mean(), rel=0.1) and exact.mean() < 0.99


@kinds(ADAMS[2:])
def test_carried_updates_are_kept_by_each_weight(options):
    weight = Single(ONES, lr=1e-3, weight_decay=0, **options).step(1, times=100)
    np.testing.assert_allclose(weight, 0.9, atol=2**-8)


@kinds([{"type": "AdamW"}, {"type": "SGD"}])
@pytest.mark.parametrize(
    ("numerics", "chosen", "moves"), [("default", False, False), ("hardware", None, False), ("hardware", True, True)]
)
def test_the_choice_of_rounding_is_honoured(options, numerics, chosen, moves):
    with ttml.numerics(numerics):
        weight = Single(ONES, lr=3e-4, stochastic_rounding=chosen, **options).step(1, times=20)
    assert (weight != 1).any() == moves


def test_the_second_moment_decays_in_bfloat16(engine):
    single = Single(ONES, beta2=0.999)
    single.step(8)
    start = single.state("exp_avg_sq").mean()
    single.step(0, times=500)
    assert single.state("exp_avg_sq").mean() / start == pytest.approx(0.999**500, rel=0.02)


@kinds(ADAMS)
@pytest.mark.parametrize(("numerics", "dtype"), [("float64", ttml.bfloat16), ("default", ttml.float32)])
def test_two_adamw_steps_by_hand(options, numerics, dtype):
    with ttml.numerics(numerics):
        single = Single([2.0], dtype, lr=0.5, beta1=0.5, beta2=0.75, epsilon=1, weight_decay=0.25, **options)
        assert single.step(1) == pytest.approx(2 * 0.875 - 0.5 * 1 / 2)
        assert single.step(8) == pytest.approx(1.5 * 0.875 - 0.5 * (17 / 3) / (37**0.5 + 1))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0.5, -0.5]), ({"momentum": 0.5, "dampening": 0.5}, [0.5, -0.25]), ({"weight_decay": 1}, [0, -1])],
)
def test_two_sgd_steps_by_hand(options, expected):
    single = Single(1.0, ttml.float32, type="SGD", lr=0.5, **options)
    assert [single.step(1), single.step(2)] == expected


@pytest.mark.parametrize("shape", [(1, 1, 6, 10), (10, 6), (6, 2, 5, 1)])
def test_muon_maps_each_singular_value_by_its_polynomial(rng, shape):
    single, grads = Single(np.zeros(shape), ttml.float32, type="Muon", lr=1, momentum=0.5), rng.normal(size=(2, *shape))
    update = single.step(grads[0]) - single.step(grads[1])
    left, singular, right = np.linalg.svd((grads[0] / 2 + grads[1]).reshape(-1, 6 if shape == (10, 6) else 10), False)
    singular /= np.linalg.norm(singular)
    for _ in range(5):
        singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
    np.testing.assert_allclose(update, (left * singular @ right).reshape(shape), atol=1e-4)


def test_full_precision_follows_a_weight_that_is_assigned():
    single = Single(ONES, type="AdamWFullPrecision", lr=1e-4, weight_decay=0)
    single.step(1)
    ttml.init.constant_(single.weight, 4)
    assert (single.step(1) == 4).all() and single.state("master_weights") == pytest.approx(4 - 1e-4)


def test_a_step_leaves_what_a_pending_backward_saved():
    single, x = Single([3.0], type="SGD", lr=1), ttml.tensor([1.0], requires_grad=True)
    y = x * single.weight
    assert single.step(1) == 2
    y.backward()
    assert x.grad.item() == 3


def test_a_nan_gradient_is_not_hidden(engine):
    assert np.isnan(Single(ONES).step(np.nan)).all()


def test_rounding_leaves_dropouts_generator_alone():
    context = ttml.autograd.AutoContext.get_instance()
    state = context.get_generator_state()
    Single(ONES).step(1)
    assert context.get_generator_state() == state


@kinds(EVERY_KIND)
def test_resuming_gives_the_same_bits(options):
    def start():
        model = gpt(dropout=0.2, n_layer=1)
        groups = [{"params": ["NanoGPT/fc/weight"], "lr": 1e-2}]
        return model, create_optimizer(options | {"param_groups": groups}, model.parameters())

    (model, optimizer), (resumed, fresh) = start(), start()
    context = ttml.autograd.AutoContext.get_instance()
    train(model, optimizer, range(3))
    optimizer.set_group_lrs([2e-3, 3e-3])
    weights, saved = copy.deepcopy(model.state_dict()), optimizer.get_state_dict()
    generator = context.get_generator_state()
    train(model, optimizer, range(3, 6))

    plain = {key: value for key, value in saved.items() if not isinstance(value, ttml.NamedParameters)}
    resumed.load_state_dict(weights)
    fresh.set_state_dict(saved | json.loads(json.dumps(plain)))
    context.set_generator_state(generator)
    train(resumed, fresh, range(3, 6))
    np.testing.assert_equal(values(resumed), values(model))


@kinds([{"type": "SGD", "lr": 1}, {"type": "AdamW", "epsilon": 1, "lr": 1}])
def test_clip_and_step_is_clipping_and_then_a_step_in_fewer_launches(options):
    def run(step):
        model = gpt(n_layer=1).to(ttml.float32)
        optimizer = create_optimizer(options, model.parameters())
        loss_of(model).backward()
        norm, launches = capture(step, optimizer, model.parameters())
        return norm.item(), values(model), len(launches)

    def separately(optimizer, parameters):
        norm = ttml.core.clip_grad_norm(parameters, 0.1)
        optimizer.step()
        return norm

    (norm, weights, launches), apart = run(lambda optimizer, _: optimizer.clip_and_step(0.1)), run(separately)
    assert norm == apart[0] > 0.1 and (launches, apart[2]) == (2 * len(weights) + 1, 3 * len(weights) + 1)
    for name, value in weights.items():
        np.testing.assert_allclose(value, apart[1][name], atol=1e-6)


@pytest.mark.parametrize("kind", ["AdamW", "AdamWComposite", "AdamWFullPrecision", "SGD"])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_parameter_unfrozen_late_starts_as_it_would_in_a_new_optimizer(engine, kind, resumed):
    options = {"type": kind, "lr": 1e-3, "weight_decay": 0.0}
    options |= {"momentum": 0.9, "dampening": 0.5} if kind == "SGD" else {}
    early, late = ttml.zeros(1, requires_grad=True), ttml.zeros(1)
    optimizer = create_optimizer(options, {"early": early, "late": late})
    optimizer.set_state_dict(optimizer.get_state_dict() | {"steps": 5000})
    late.requires_grad_().grad = ttml.ones(1)
    for _ in range(20):
        optimizer.step()
        if resumed:
            state, optimizer = optimizer.get_state_dict(), create_optimizer(options, {"early": early, "late": late})
            optimizer.set_state_dict(state)
    # Adam moves by the rate at each step. SGD's velocity starts at 1 and tends to 5.
    moved = sum(5 - 4 * 0.9**step for step in range(20)) if kind == "SGD" else 20
    assert late.item() == pytest.approx(-1e-3 * moved, rel=1e-4)


def test_decay_in_place_between_steps_is_not_lost(engine):
    single = Single(np.ones(2000), type="SGD", lr=1e-3)
    for _ in range(100):
        single.weight.data.mul_(0.999)
        weight = single.step(0.0)
    assert weight.mean() == pytest.approx(0.999**100, abs=0.002)
