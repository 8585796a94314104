"""The benchmark is fair only if every framework trains the same model in the same way."""

from dataclasses import replace

import pytest

from benchmarks.contenders import CONTENDERS, on_jax, on_torch, on_ttml
from benchmarks.workloads import WORKLOADS

FRAMEWORKS = {"torch-f32": on_torch, "jax-f32": on_jax, "llvm-f32": on_ttml}


def shrunk(name):
    workload = replace(WORKLOADS[name], batch=3)
    if workload.size is None:
        return workload
    size = replace(workload.size, blocks=1, heads=6, width=36, context=9, vocabulary=50)
    return replace(workload, size=size)


@pytest.mark.parametrize(
    "name", ["mlp", "mlp-rank4", "cnn", "gpt-small", "llama", "lora", "research", "pinn", "resnet", "lstm", "moe"]
)
def test_the_losses_of_five_steps_on_one_batch_agree(name, monkeypatch):
    monkeypatch.setattr("benchmarks.workloads.BATCHES", 1)
    monkeypatch.setattr("benchmarks.models.resnet.WIDTHS", (4, 4, 8))
    # With so few channels, PyTorch 2.13's oneDNN convolution corrupts the heap, even in a process without ttml.
    monkeypatch.setattr("torch.backends.mkldnn.enabled", name != "resnet")
    steps = [framework.Training(CONTENDERS[contender], shrunk(name)) for contender, framework in FRAMEWORKS.items()]
    expected, *others = [[step() for _ in range(5)] for step in steps]
    assert expected[0] - expected[-1] > 1e-3
    for losses in others:
        assert losses == pytest.approx(expected, abs=2e-5, rel=1e-6)


@pytest.mark.parametrize("name", ["cnn", "gpt-dropout"])
def test_the_bfloat16_modes_start_near_float32(name):
    expected = on_torch.Training(CONTENDERS["torch-f32"], shrunk(name))()
    for contender, framework in {
        "torch-bf16": on_torch,
        "torch-autocast": on_torch,
        "jax-bf16": on_jax,
        "llvm": on_ttml,
    }.items():
        assert framework.Training(CONTENDERS[contender], shrunk(name))() == pytest.approx(expected, abs=0.05)
