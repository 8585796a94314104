"""How far the cost model is from published times and memory, with each time left out of the fit in turn.

    python -m benchmarks.cost_model [MATMUL_TIMES.csv]

The file has a row for each time in tt-metal's GEMM_FLOPS report; `read_matmuls` names its columns. The fit needs it.
Without it, the shipped constants are held against the figures in `card_figures.py`, which they were fitted to.
"""

import argparse
import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import card_figures
from ttml import device
from ttml.device.card import cards, cost, demand
from ttml.device.card.program import Matmul, Program
from ttml.device.ops.linalg import matmul
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate
from ttml.device.tensor.spec import make_spec

# Round guesses. Each fit starts from them, and leaves near them any constant that its rows say nothing about.
GUESS = cost.Constants(5e-6, 0.8, 500, 128, 0.25, 4, 4, 1, 1000, 64, 0.12)
PULL = 0.3  # towards the guess, where a program's time has weight 1
WEIGHTS = {"step": 2.0, "program": 1.0, "default matmul": 0.5}  # of the kinds that are fitted; the last has many rows


class Timing(NamedTuple):
    kind: str
    name: str  # rows of one name are left out together
    card: cards.Card
    seconds: float
    demands: list[demand.Demand]  # of each distinct program
    order: list[int]  # in which they are launched


def _timing(kind: str, name: str, card: cards.Card, seconds: float, programs: Sequence[Program]) -> Timing:
    numbers = {program: number for number, program in enumerate(dict.fromkeys(programs))}
    demands = [demand.of(program, card) for program in numbers]
    return Timing(kind, name, card, seconds, demands, [numbers[each] for each in programs])


def published() -> Iterator[Timing]:
    for kind, figures in (("step", card_figures.STEPS), ("program", card_figures.PROGRAMS)):
        for figure in figures:
            programs = [each.program for each in figure.run().programs]
            yield _timing(kind, figure.name, cards.CARDS[figure.card], figure.value, programs)


def _matmul_program(row: dict[str, str]) -> Program:
    dtype, (m, k, n) = device.DataType[row["dtype"].upper()], (int(row[size]) for size in "mkn")
    a, b, out = (
        allocate(make_spec(shape, dtype, place=device.BufferType[row[f"{role}_memory"].removesuffix("_sharded")]))
        for role, shape in (("in0", (m, k)), ("in1", (k, n)), ("out", (m, n)))
    )
    config = device.ComputeKernelConfig(device.MathFidelity[row["fidelity"]], fp32_dest_acc_en=False)
    launched: list[Program] = []
    with current_device.watching(lambda program, operands, outputs: launched.append(program)):
        matmul(a, b, out=out, compute_kernel_config=config)
    program = launched[-1]
    assert isinstance(program.work, Matmul)
    return replace(program, work=program.work._replace(grid_given=row["config"] != "default"))


def read_matmuls(path: Path) -> Iterator[Timing]:
    """The rows that were measured under trace replay, with ttnn's default settings or tuned by hand at HiFi4."""
    with path.open(encoding="utf-8-sig", newline="") as file, device.dry_run():
        rows = [(row, _matmul_program(row)) for row in csv.DictReader(file) if row["trace"] == "1"]
    for row, program in rows:
        if row["config"] == "default" or row["fidelity"] == "HiFi4":
            card = replace(cards.CARDS[row["card"]], grid=cards.Grid(*map(int, row["grid"].split("x"))))
            name, seconds = "x".join(row[size] for size in "mkn"), float(row["time_ns"]) * 1e-9
            yield _timing(f"{row['config']} matmul", name, card, seconds, [program])


class Comparison:
    """Prices all the programs of some timings at once."""

    def __init__(self, timings: Sequence[Timing]) -> None:
        self.timings = timings
        self._demands = demand.Demand(*np.array([need for each in timings for need in each.demands], float).T)
        firsts = np.cumsum([0, *(len(each.demands) for each in timings)])
        self._orders = [first + np.array(each.order) for first, each in zip(firsts, timings, strict=False)]
        self._all, self._starts = np.concatenate(self._orders), np.cumsum([0, *map(len, self._orders)])[:-1]
        self._steps = [number for number, each in enumerate(timings) if each.kind == "step"]
        self._measured = np.array([each.seconds for each in timings])

    def ratios(self, constants: cost.Constants) -> np.ndarray:
        """Estimated over measured."""
        seconds = cost.price(self._demands, constants).seconds
        totals = np.add.reduceat(seconds[self._all], self._starts)
        for number in self._steps:
            totals[number] = cost.wall_seconds(seconds[self._orders[number]], self.timings[number].card, constants)
        return np.asarray(totals / self._measured)


def fit(timings: Sequence[Timing], rounds: int = 20) -> cost.Constants:
    """Least absolute log error, by reweighted Gauss-Newton steps on the constants' logarithms."""
    comparison = Comparison([each for each in timings if each.kind in WEIGHTS])

    def misses(logs: np.ndarray) -> np.ndarray:
        return np.log(comparison.ratios(cost.Constants(*np.exp(logs).tolist())))

    def badness(logs: np.ndarray) -> float:
        return float(importance @ np.hypot(misses(logs), 0.05) + PULL / 2 * np.sum((logs - np.log(GUESS)) ** 2))

    logs, nudge, importance = np.log(GUESS), 0.01, np.array([WEIGHTS[each.kind] for each in comparison.timings])
    for _ in range(rounds):
        missed, identity = misses(logs), np.eye(len(logs))
        slopes = np.stack([misses(logs + step) - missed for step in nudge * identity], axis=1) / nudge
        weights = importance / np.hypot(missed, 0.05)
        curvature = slopes.T @ (slopes * weights[:, None]) + PULL * identity
        slope = slopes.T @ (missed * weights) + PULL * (logs - np.log(GUESS))
        step = np.linalg.solve(curvature, slope)
        logs = min((logs - step * length for length in (0, 0.1, 0.3, 1, 2)), key=badness)
    return cost.Constants(*np.exp(logs).tolist())


def model_of(name: str) -> str:
    """A step's name without its variant, which follows a comma."""
    return name.partition(",")[0]


def left_out_errors(timings: Sequence[Timing], kind: str, group: Callable[[str], str] = str) -> np.ndarray:
    """The relative error of each row of a `kind`, under constants fitted afresh without the `group` of its name."""
    rows = [each for each in timings if each.kind == kind]
    names = {group(each.name) for each in rows}
    fits = {name: fit([each for each in timings if group(each.name) != name]) for name in names}
    return np.array([Comparison([each]).ratios(fits[group(each.name)])[0] - 1 for each in rows])


def errors(timings: Sequence[Timing], kind: str, constants: cost.Constants = cost.FITTED) -> np.ndarray:
    return Comparison([each for each in timings if each.kind == kind]).ratios(constants) - 1


def memory_errors() -> np.ndarray:
    return np.array([figure.run() / figure.value - 1 for figure in card_figures.MEMORY])


def _report(title: str, missed: np.ndarray, figures: Sequence[card_figures.Figure] = (), unit: float = 1e-3) -> None:
    median, ninetieth, worst = np.percentile(abs(missed), [50, 90, 100])
    print(f"{title}: {len(missed)} rows, median error {median:.1%}, 90th percentile {ninetieth:.1%}, worst {worst:.1%}")
    for figure, error in zip(figures, missed, strict=False):
        value = figure.value / unit
        print(f"  {figure.name:56}{figure.card:6}{value:12.4f}{value * (1 + error):12.4f}{error:+8.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("matmuls", type=Path, nargs="?")
    path, timings = parser.parse_args().matmuls, list(published())
    timings += read_matmuls(path) if path else ()
    how = "each left out in turn" if path else "with the shipped constants"
    for kind, figures in (("step", card_figures.STEPS), ("program", card_figures.PROGRAMS)):
        _report(f"{kind}s in ms, {how}", left_out_errors(timings, kind) if path else errors(timings, kind), figures)
    pair = card_figures.TWO_CHIPS
    _report("a data-parallel step, never fitted", np.array([pair.run().wall_seconds / pair.value - 1]), [pair])
    others = card_figures.UNSCORED
    _report("other programs, never fitted", np.array([each.run().seconds / each.value - 1 for each in others]), others)
    _report("memory in MiB, never fitted", memory_errors(), card_figures.MEMORY, card_figures.MIB)
    if path:
        _report("steps, each model left out", left_out_errors(timings, "step", model_of), card_figures.STEPS)
        without_steps = fit([each for each in timings if each.kind != "step"])
        _report("steps, with no step in the fit", errors(timings, "step", without_steps), card_figures.STEPS)
        _report("default matmuls, each shape left out in turn", left_out_errors(timings, "default matmul"))
        _report("hand-tuned HiFi4 matmuls, never fitted", errors(timings, "tuned matmul"))
        for name, shipped, fitted in zip(cost.Constants._fields, cost.FITTED, fit(timings), strict=True):
            print(f"{name:22} shipped {shipped:<10.3g} fitted {fitted:.3g}")


if __name__ == "__main__":
    main()
