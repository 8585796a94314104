"""The parts of the suite. Each yields its rows as they are measured: a name, and a result for each contender."""

import compileall
import functools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.race import ROOT, Entry, Pace, Result, child, race

Rows = Iterator[tuple[str, dict[str, Result]]]

MATMUL_SIDE = 768
HOPELESS = 3.0  # a peer's bfloat16 modes are dropped if its bfloat16 matmul is this many times slower than its float32
LOSS_TOLERANCE = 0.03  # a loss that is itself bfloat16 is off by up to 1.5%
LANGUAGE_MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")


@dataclass
class Suite:
    workloads: Sequence[str]
    contenders: Sequence[str]
    pace: Pace
    machine: dict[str, Any]
    keep_slow: bool = False
    probes: dict[str, Result] = field(default_factory=dict)

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.contenders]

    def among(self, names: Sequence[str], task: str, *arguments: object) -> dict[str, Result]:
        return race({name: Entry(name, task, arguments) for name in names}, self.pace)

    def probe(self, *names: str) -> dict[str, Result]:
        """Matmul times, each measured once in a run."""
        self.probes |= self.among([name for name in names if name not in self.probes], "matmul", MATMUL_SIDE)
        return {name: self.probes[name] for name in names}

    def reason_to_drop(self, name: str) -> str | None:
        contender = CONTENDERS[name]
        if contender.held_to_avx2 and not self.machine["beyond_avx2"]:
            return "this CPU has nothing beyond AVX2"
        if contender.framework == "ttml" or contender.precision == "float32" or self.keep_slow:
            return None
        narrow, wide = self.probe(f"{contender.framework}-bf16", f"{contender.framework}-f32").values()
        slowdown = narrow["seconds"] / wide["seconds"] if "seconds" in narrow and "seconds" in wide else 1
        return f"its bfloat16 matmul is {slowdown:.1f} times slower than float32" if slowdown > HOPELESS else None


def matmul(suite: Suite) -> Rows:
    names = suite.chosen("llvm", "llvm-f32", "numpy", "torch-f32", "torch-bf16", "jax-f32", "jax-bf16")
    yield f"{MATMUL_SIDE} cubed", suite.probe(*names)


def without_wrong_losses(row: dict[str, Result]) -> dict[str, Result]:
    """A contender whose first loss is far from the others' is doing different work, so its time means nothing."""
    losses = {name: result["first_loss"] for name, result in row.items() if "first_loss" in result}
    usual = statistics.median([loss for loss in losses.values() if math.isfinite(loss)] or [math.nan])
    wrong = {name: loss for name, loss in losses.items() if not math.isclose(loss, usual, rel_tol=LOSS_TOLERANCE)}
    return row | {name: {"dropped": f"its first loss is {loss:.3g}, not {usual:.3g}"} for name, loss in wrong.items()}


def training(suite: Suite) -> Rows:
    dropped = {name: {"dropped": reason} for name in suite.contenders if (reason := suite.reason_to_drop(name))}
    for workload in suite.workloads:
        row = suite.among([name for name in suite.contenders if name not in dropped], "train", workload)
        yield workload, without_wrong_losses(row) | dropped


def generation(suite: Suite) -> Rows:
    for model in LANGUAGE_MODELS:
        yield model, suite.among(suite.chosen("llvm", "llvm-f32", "torch-f32", "torch-bf16"), "generate", model)


def _last_line_of(script: str) -> bytes:
    environment = {**os.environ, **CONTENDERS["llvm"].environment}
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment).splitlines()[-1]


def ops(suite: Suite) -> Rows:
    script = f"import json, benchmarks.ops as ops; print(json.dumps(ops.measure({suite.pace.seconds * 0.3})))"
    for name, row in json.loads(_last_line_of(script)).items():
        yield name, {"llvm": {"seconds": row["ttml"]}, "torch-f32": {"seconds": row["torch"]}}


def _import_seconds(module: str) -> float:
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(_last_line_of(script))


def _cold_start(name: str, pace: Pace) -> Result:
    with tempfile.TemporaryDirectory() as empty:
        entry = Entry(name, "train", ("gpt-small",), environment={"XDG_CACHE_HOME": empty, "TTML_CACHE": empty})
        result = race({name: entry}, replace(pace, turns=1, seconds=0))[name]
    return result if "dropped" in result else {"seconds": result["first_seconds"]}


def overheads(suite: Suite) -> Rows:
    compileall.compile_dir(ROOT / "ttml", quiet=1)  # as installing it would, and as installing the peers did
    names = suite.chosen("llvm", "numpy", "torch-f32")
    yield "tiny op", suite.among(names, "tiny_op")
    modules = {"llvm": "ttml", "torch-f32": "torch"}
    turns = [{name: _import_seconds(modules[name]) for name in suite.chosen(*modules)} for _ in range(suite.pace.turns)]
    yield "import", {name: {"seconds": statistics.median(turn[name] for turn in turns)} for name in turns[0]}
    yield "first step", {name: _cold_start(name, suite.pace) for name in names}


def checkpoints(suite: Suite) -> Rows:
    names = suite.chosen("llvm-f32", "torch-f32")
    for action in ("save", "load"):
        with tempfile.TemporaryDirectory() as folder:
            entries = {
                name: Entry(name, "checkpoint", ("gpt-medium", f"{folder}/{name}", action == "load")) for name in names
            }
            yield action, race(entries, suite.pace)


@contextmanager
def _busy_process() -> Iterator[None]:
    with child("-c", "while True: pass"):
        time.sleep(0.05)
        yield


def _against_usual(suite: Suite, change: Callable[[Entry], Entry]) -> Rows:
    for workload in ("mlp", "gpt-small"):
        for name in suite.chosen("llvm") if workload in suite.workloads else ():
            usual = Entry(name, "train", (workload,))
            yield workload, race({"usual": usual, "changed": change(usual)}, suite.pace)


def scaling(suite: Suite) -> Rows:
    return _against_usual(suite, lambda entry: replace(entry, arguments=(*entry.arguments, 10)))


def busy(suite: Suite) -> Rows:
    return _against_usual(suite, functools.partial(replace, during_turn=_busy_process))


SECTIONS = {each.__name__: each for each in (matmul, training, generation, overheads, checkpoints, scaling, busy, ops)}
