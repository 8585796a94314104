"""Optimizers and schedulers beside PyTorch's, over 50 steps."""

import numpy as np
import pytest

import ttml
from tests.optimizers.single import Single
from ttml.common import schedulers

torch = pytest.importorskip("torch")
theirs = torch.optim.lr_scheduler

ADAM = {"lr": 0.02, "weight_decay": 0.1}


def side_by_side(single, make, rng, dtype=torch.float32):
    """Both weights after each of 50 steps, on gradients whose size varies."""
    twin = torch.nn.Parameter(torch.tensor(single.weight.to_numpy(), dtype=dtype))
    optimizer = make([twin])
    for step in range(50):
        twin.grad = torch.tensor(rng.normal(size=twin.shape) / (1 + step % 7)).bfloat16().to(dtype)
        optimizer.step()
        yield single.step(twin.grad.numpy()), twin.detach().numpy()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        *((kind, ADAM) for kind in ("AdamW", "MorehAdamW", "AdamWComposite", "AdamWFullPrecision")),
        ("AdamW", ADAM | {"amsgrad": True}),
    ],
)
def test_float32_weights(engine, rng, kind, options):
    single, twin = (
        Single(rng.normal(size=(5, 9)), ttml.float32, type=kind, **options),
        "SGD" if kind == "SGD" else "AdamW",
    )
    for ours, expected in side_by_side(single, lambda given: getattr(torch.optim, twin)(given, **options), rng):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_master_weights_follow_float32(engine, rng):
    single = Single(rng.normal(size=(5, 9)), type="AdamWFullPrecision", **ADAM)
    for ours, expected in side_by_side(single, lambda given: torch.optim.AdamW(given, **ADAM), rng):
        np.testing.assert_allclose(single.state("master_weights"), expected, atol=1e-5)
        np.testing.assert_allclose(ours, expected, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_in_float32(engine, rng, monkeypatch, shape):
    """With PyTorch's one cast to bfloat16 taken out, and its factor for tall matrices undone."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    single, lr = Single(np.zeros(shape), ttml.float32, type="Muon", lr=0.02), 0.02 / max(shape[0] / shape[1], 1) ** 0.5
    for ours, expected in side_by_side(single, lambda given: torch.optim.Muon(given, lr, 0, nesterov=False), rng):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_muon(rng):
    """PyTorch orthogonalises in bfloat16 whatever the weight's dtype, which limits the agreement."""
    single = Single(np.zeros((16, 48)), ttml.float32, type="Muon", lr=0.02)
    for ours, expected in side_by_side(single, lambda given: torch.optim.Muon(given, 0.02, 0, nesterov=False), rng):
        assert np.linalg.norm(ours - expected) < 0.03 * np.linalg.norm(expected)


def chained(optimizer, sequence, linear, cosine, milestones):
    return sequence(optimizer, [linear(optimizer, 0.1, 1.0, 10), cosine(optimizer, 40)], milestones)


@pytest.mark.parametrize(
    ("make", "make_twin", "arguments", "twin_arguments"),
    [
        (schedulers.CosineAnnealingScheduler, theirs.CosineAnnealingLR, (20, 0.01), None),
        (schedulers.StepScheduler, theirs.StepLR, (7, 0.5), None),
        (schedulers.LinearScheduler, theirs.LinearLR, (0.1, 0.9, 30), None),
        (schedulers.LambdaScheduler, theirs.LambdaLR, (lambda step: 1 / (2 + step),), None),
        (
            chained,
            chained,
            (schedulers.SequentialScheduler, schedulers.LinearScheduler, schedulers.CosineAnnealingScheduler, [10, 40]),
            (theirs.SequentialLR, theirs.LinearLR, theirs.CosineAnnealingLR, [10]),
        ),
    ],
)
def test_schedulers(make, make_twin, arguments, twin_arguments):
    optimizer, twin = Single(1.0, lr=0.1).optimizer, torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1)
    scheduler, twin_scheduler = make(optimizer, *arguments), make_twin(twin, *(twin_arguments or arguments))
    for _ in range(51):
        assert optimizer.get_lr() == pytest.approx(twin.param_groups[0]["lr"], rel=1e-6, abs=1e-12)
        for each in twin, scheduler, twin_scheduler:
            each.step()
