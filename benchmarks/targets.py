"""The project's goals for speed and memory, each held against a run's figures."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.results import AVX2_PEERS, FLOAT32_PEERS, PEERS, TORCH, Results, geometric_mean
from benchmarks.sections import LANGUAGE_MODELS, MATMUL_SIDE
from benchmarks.workloads import WORKLOADS, training_flops

NO_NUMPY_GOAL = ("pinn", "resnet", "lstm", "moe")
OP_GOALS = {"small": 0.5, "large": 0.8}  # times PyTorch's speed


@dataclass(frozen=True)
class Target:
    name: str
    measured: float | None
    goal: float
    at_most: bool = False
    note: str = ""

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        return "met" if (self.measured <= self.goal if self.at_most else self.measured >= self.goal) else "missed"


def _over_rows(
    name: str, ratios: dict[str, float | None], summary: Callable[..., Any], goal: float, at_most: bool = False
) -> Target:
    """A target for the geometric mean, `min` or `max` of some rows. It notes the worst, and any that lack."""
    known = {row: ratio for row, ratio in ratios.items() if ratio is not None}
    if not known:
        return Target(name, None, goal, at_most)
    notes = [summary(known, key=known.get)] if summary in (min, max) else []
    notes += [f"only {len(known)} of {len(ratios)} rows"] if len(known) < len(ratios) else []
    return Target(name, summary(known.values()), goal, at_most, "; ".join(notes))


def _medium(results: Results) -> Target:
    """gpt-medium has two ways to pass."""
    ratio = results.ratio("training", "gpt-medium", PEERS, ["llvm"])
    target = Target("`llvm` against the fastest peer: gpt-medium", ratio, 1.5)
    step = results.best("training", "gpt-medium", ["llvm"])
    alone = results.best("matmul", f"{MATMUL_SIDE} cubed", ["llvm", "torch-bf16", "jax-bf16"])
    if target.verdict == "missed" and step and alone:
        share = training_flops(WORKLOADS["gpt-medium"]) / step / (2 * MATMUL_SIDE**3 / alone)
        note = f"stands in for 1.5 times the fastest peer, where it has {ratio:.2f}"
        return Target("`llvm` on gpt-medium, as a share of the best bfloat16 matmul rate", share, 0.75, note=note)
    return target


def _training(results: Results) -> Iterator[Target]:
    def speedups(ours: str, theirs: Sequence[str]) -> dict[str, float | None]:
        return {row: results.ratio("training", row, theirs, [ours]) for row in WORKLOADS}

    llvm, name = speedups("llvm", PEERS), "`llvm` against the fastest peer"
    best = {row: results.ratio("training", row, PEERS, ["llvm", "llvm-compiled"]) for row in WORKLOADS}
    either = "`llvm`, compiled where that helps, against the fastest peer"
    for target in (
        _over_rows(f"{either}: geometric mean", best, geometric_mean, 2.5),
        _over_rows(f"{either}: worst", best, min, 1.5),
        Target(f"{either}: mlp", best["mlp"], 3.0),
        _over_rows(f"{name}: geometric mean", llvm, geometric_mean, 2.0),
        _over_rows(f"{name}: worst", llvm, min, 1.25),
        Target(f"{name}: gpt-small", llvm["gpt-small"], 3.0),
        Target(f"{name}: mlp", llvm["mlp"], 2.5),
        _medium(results),
    ):
        aside = "" if results.machine["bfloat16"] else "a goal for CPUs with bfloat16 instructions, unlike this one"
        yield replace(target, note="; ".join(filter(None, (target.note, aside))))
    for row, goal in {"gpt-small": 2.0, "mlp": 1.5, "gpt-medium": 1.1, "llama": 1.0}.items():
        yield Target(f"`llvm` against PyTorch's best mode: {row}", speedups("llvm", TORCH)[row], goal)
    name = "against the fastest float32 peer: geometric mean"
    yield _over_rows(f"`llvm` in float32 {name}", speedups("llvm-f32", FLOAT32_PEERS), geometric_mean, 1.25)
    if results.machine["beyond_avx2"]:
        yield _over_rows(f"`llvm` held to AVX2 {name}", speedups("llvm-avx2", AVX2_PEERS), geometric_mean, 1.25)
    else:
        native = _over_rows(f"`llvm` held to AVX2 {name}", speedups("llvm", FLOAT32_PEERS), geometric_mean, 1.25)
        yield replace(native, note="; ".join(filter(None, (native.note, "no holding needed: nothing beyond AVX2"))))
    numpy, name = speedups("numpy", ["torch-f32"]), "`numpy` against PyTorch's float32 eager"
    numpy = {row: ratio for row, ratio in numpy.items() if row not in NO_NUMPY_GOAL}
    yield _over_rows(f"{name}: geometric mean", numpy, geometric_mean, 1.1)
    yield _over_rows(f"{name}: worst", numpy, min, 0.6)
    yield Target(f"{name}: gpt-small", numpy["gpt-small"], 1.3)
    memory = {row: results.ratio("training", row, ["llvm"], TORCH, "memory") for row in WORKLOADS}
    yield _over_rows("`llvm`'s peak memory over PyTorch's least: worst", memory, max, 1.0, at_most=True)


def targets(results: Results) -> Iterator[Target]:
    yield from _training(results)
    for model in LANGUAGE_MODELS:
        speedup = results.ratio("generation", model, TORCH, ["llvm"])
        yield Target(f"Generation against transformers' better dtype: {model}", speedup, 2.0)
    ops = {row: results.ratio("ops", row, TORCH, ["llvm"]) for row in results.rows("ops")}
    yield _over_rows("Single ops against PyTorch: geometric mean", ops, geometric_mean, 1.5)
    for size, goal in OP_GOALS.items():
        sized = {row: ratio for row, ratio in ops.items() if row.endswith(size)}
        yield _over_rows(f"Single ops against PyTorch: worst {size} one", sized, min, goal)
    at_most = functools.partial(Target, at_most=True)
    yield at_most("A tiny op's time over PyTorch's", results.ratio("overheads", "tiny op", ["llvm"], TORCH), 1.0)
    yield at_most("Import time over PyTorch's", results.ratio("overheads", "import", ["llvm"], TORCH), 0.25)
    yield at_most("Seconds to the first gpt-small step", results.best("overheads", "first step", ["llvm"]), 3.0)
    for row in ("mlp", "gpt-small"):
        growth = functools.partial(results.ratio, row=row, above=["changed"], below=["usual"])
        yield at_most(f"Growth of time at ten times the batch: {row}", growth("scaling"), 11.0)
        yield at_most(f"Growth of memory at ten times the batch: {row}", growth("scaling", figure="memory"), 11.0)
        yield at_most(f"Growth of time beside a busy process: {row}", growth("busy"), 2.5)
