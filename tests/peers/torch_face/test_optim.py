"""Every optimizer and schedule of `ttml.torch` beside PyTorch's."""

import inspect
import io

import numpy as np
import pytest
import torch as pytorch

import ttml.torch
from tests.peers.torch_face.test_table import LIBRARIES, arguments, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIMIZERS = [
    "SGD(groups, 0.01)",
    "SGD(groups, 0.01, 0.9, 0.1, 0.01)",
    "SGD(groups, 0.01, 0.9, nesterov=True, maximize=True)",
    "Adam(groups, weight_decay=0.1)",
    "Adam(groups, 0.01, (0.5, 0.9), amsgrad=True, maximize=True)",
    "AdamW(groups, 0.01, weight_decay=0.5)",
    "NAdam(groups, weight_decay=0.1)",
    "NAdam(groups, 0.01, (0.5, 0.9), 1e-2, 0.5, 0.5, decoupled_weight_decay=True, maximize=True)",
    "RAdam(groups, 0.05, weight_decay=0.1)",
    "RAdam(groups, 0.05, (0.5, 0.9), 1e-2, 0.5, decoupled_weight_decay=True)",
    "Adamax(groups, 0.01, (0.5, 0.9), 1e-2, 0.1)",
    "RMSprop(groups)",
    "RMSprop(groups, 0.003, 0.9, weight_decay=0.1, momentum=0.5, centered=True)",
    "RMSprop(groups, 0.003, momentum=0.5)",
    "Adagrad(groups, 0.1, 0.1, 0.1, 0.5)",
    "Adadelta(groups, weight_decay=0.1)",
    "LBFGS(parameters, 0.3, max_iter=2, history_size=3)",
    "LBFGS(parameters, max_iter=1, max_eval=25, line_search_fn='strong_wolfe')",
]
SCHEDULES = [
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [2, 5, 5])",
    "ExponentialLR(o, 0.9)",
    "ConstantLR(o)",
    "LinearLR(o, 0.1, 0.8)",
    "PolynomialLR(o, 8, 2)",
    "CosineAnnealingLR(o, 6, 0.001)",
    "CosineAnnealingWarmRestarts(o, 3, 2, 0.001)",
    "LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: n])",
    "MultiplicativeLR(o, lambda n: 0.9)",
    "CyclicLR(o, 0.01, [0.1, 0.2], 3, 2, 'triangular2')",
    "CyclicLR(o, 0.01, 0.1, 3, mode='exp_range', gamma=0.9)",
    "OneCycleLR(o, 0.5, 20)",
    "OneCycleLR(o, [0.5, 1], epochs=4, steps_per_epoch=5, anneal_strategy='linear', three_phase=True)",
    "SequentialLR(o, [LinearLR(o, 0.1), CosineAnnealingLR(o, 9), ConstantLR(o, 0.5, 2)], [4, 12])",
    "ChainedScheduler([LinearLR(o), ExponentialLR(o, 0.9)])",
    "ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=1e-3)",
    "ReduceLROnPlateau(o, 'max', 0.5, 0, 0.5, 'abs')",
]


def through_a_file(state):
    ttml.torch.save(state, file := io.BytesIO())
    return ttml.torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(("home", "table"), [("optim", OPTIMIZERS), ("optim.lr_scheduler", SCHEDULES)])
def test_each_is_in_a_table_and_has_pytorchs_signature(home, table):
    ours, theirs = (eval(f"torch.{home}", {"torch": library}) for library in LIBRARIES)
    names = {name for name, _ in inspect.getmembers(ours, inspect.isclass) if name in theirs.__all__}
    assert names - {"Optimizer", "LRScheduler"} == {row.partition("(")[0] for row in table}
    for name in names:
        assert arguments(getattr(ours, name)) == arguments(getattr(theirs, name)), name


def train(library, source):
    """Ten steps. One parameter first gets a gradient at the fourth, and ttml's optimizer is rebuilt at the sixth."""
    rng = np.random.default_rng(0)
    x, y, *parameters = (library.tensor(np.float32(rng.normal(size=s))) for s in [(9, 4), (9, 3), (4, 3), (3,)])
    weight, bias = (each.requires_grad_() for each in parameters)

    def build():
        groups = [{"params": [weight]}, {"params": bias, "lr": 0.02}]
        return eval(source, {**vars(library.optim), "groups": groups, "parameters": parameters})

    def closure():
        optimizer.zero_grad()
        loss = ((x @ weight + (bias if step > 2 or "LBFGS" in source else 0)).tanh() - y).square().mean()
        loss.backward()
        return loss

    optimizer, losses = build(), []
    for step in range(10):
        if step == 5 and library is ttml.torch:
            state, optimizer = through_a_file(optimizer.state_dict()), build()
            optimizer.load_state_dict(state)
        losses.append(optimizer.step(closure))
    return [*losses, weight, bias], optimizer.state_dict()


@pytest.mark.parametrize("source", OPTIMIZERS)
def test_an_optimizer_takes_pytorchs_steps(source, engine):
    (ours, state), (theirs, expected) = (train(library, source) for library in LIBRARIES)
    assert_same(ours, theirs, 2e-3 if "LBFGS" in source else 2e-5)
    assert state["param_groups"] == expected["param_groups"]
    for number, each in expected["state"].items() if "LBFGS" not in source else ():
        assert_same([ttml.torch.as_tensor(state["state"][number][key]).float() for key in each], each.values(), 1e-4)


@pytest.mark.parametrize("source", SCHEDULES)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_a_schedule_gives_pytorchs_rates(source, kind):
    def build(library):
        groups = [{"params": library.zeros(1)}, {"params": library.zeros(1), "lr": 0.3}]
        optimizer = getattr(library.optim, kind)(groups, 0.1)
        return optimizer, eval(source, {**vars(library.optim.lr_scheduler), "o": optimizer})

    def rates(library):
        (optimizer, scheduler), seen = build(library), []
        for step in range(19):
            if step == 7 and library is ttml.torch:
                states = through_a_file([optimizer.state_dict(), scheduler.state_dict()])
                optimizer, scheduler = build(library)
                optimizer.load_state_dict(states[0])
                scheduler.load_state_dict(states[1])
            group = optimizer.param_groups[0]
            seen.append([*scheduler.get_last_lr(), group["lr"], group.get("betas", [group.get("momentum")])[0]])
            optimizer.step()
            scheduler.step(*[abs(step - 4)] * ("Plateau" in source))
        return seen

    np.testing.assert_allclose(rates(ttml.torch), rates(pytorch), rtol=1e-9, atol=1e-12)
