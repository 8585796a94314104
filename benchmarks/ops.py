"""Times every row of the op table beside PyTorch, in float32: `python -m benchmarks.ops [NAME ...]`.

Each row is timed on its small and its large input, forward alone and then forward with backward.
The two libraries take turns, and a figure is the median of its turns. A ratio above 1 means that ttml is faster.
The run ends with the figures that are under their goals, and fails if there are any.
"""

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

import ttml
from benchmarks.targets import OP_GOALS
from tests.ops import running
from tests.ops.table import TABLE
from tests.ops.table.row import Call, Row
from ttml.device import settings

TURNS = 3

Step = Callable[[], object]


class Timing(NamedTuple):
    name: str
    size: str
    passes: str  # "forward" or "both"
    ttml: float
    torch: float

    @property
    def ratio(self) -> float:
        return self.torch / self.ttml

    @property
    def share_of_goal(self) -> float:
        return self.ratio / OP_GOALS[self.size]


def _steps(forward: Step, inputs: Sequence[Any], like: Callable[[Any, Any], Any]) -> dict[str, Step]:
    """The forward pass, and both passes if there is a gradient. Of several results, the first is differentiated."""
    result = running.several(forward())[0]
    if not result.requires_grad:
        return {"forward": forward}
    gradient = like(running.upstream([result])[0], result.dtype)

    def both() -> None:
        running.several(forward())[0].backward(gradient=gradient)
        for each in inputs:
            each.grad = None

    return {"forward": forward, "both": both}


def _contenders(row: Row, call: Call) -> tuple[dict[str, Step], dict[str, Step]]:
    arrays = call.arrays()
    ours, theirs = running.tensors(call, arrays), running.torch_tensors(torch, call, arrays, torch.float32)
    return (
        _steps(call.bind(row.op, ours), ours, ttml.tensor),
        _steps(call.bind(row.counterpart(torch), theirs), theirs, lambda x, dtype: torch.tensor(x, dtype=dtype)),
    )


def _turn(step: Step, finish: Step, seconds: float) -> float:
    """The median time of a call. The first is left out: it compiles, or wakes threads that slept."""
    step()
    finish()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        step()
        finish()
        marks.append(time.perf_counter())
    return statistics.median(after - before for before, after in itertools.pairwise(marks))


def timings(rows: Sequence[Row], seconds: float, forward_too: bool = True) -> Iterator[Timing]:
    """`seconds` is what each library spends on each figure."""
    torch.set_num_threads(settings.thread_count())
    for row in rows:
        for size, call in ("small", row.small), ("large", row.large):
            ours, theirs = _contenders(row, call)
            sides = (ours, ttml.device.synchronize_device), (theirs, torch.cpu.synchronize)
            for passes in list(ours)[0 if forward_too else -1 :]:
                turns = [[_turn(each[passes], finish, seconds / TURNS) for each, finish in sides] for _ in range(TURNS)]
                yield Timing(row.name, size, passes, *map(statistics.median, zip(*turns, strict=True)))


def measure(seconds_each: float) -> dict[str, dict[str, float]]:
    """For the suite: the seconds of each row at each size, with its backward pass if it has one."""
    found = timings(TABLE, seconds_each, forward_too=False)
    return {f"{each.name}, {each.size}": {"ttml": each.ttml, "torch": each.torch} for each in found}


def _line(timing: Timing) -> str:
    name, size, passes, ours, theirs = timing
    return f"{name:<54}{size:<7}{passes:<8}{ours * 1e6:>10.1f}{theirs * 1e6:>10.1f}{timing.ratio:>7.2f}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="time only the rows whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=0.06, help="for each library on each figure")
    options = parser.parse_args(arguments)
    rows = [row for row in TABLE if any(name in row.name for name in options.names or [""])]
    if not rows or options.seconds <= 0:
        parser.error(f"no row is named like {options.names}" if not rows else "--seconds must be above zero")

    print(f"{'op':<54}{'size':<7}{'passes':<8}{'ttml us':>10}{'torch us':>10}{'ratio':>7}")
    found = []
    with warnings.catch_warnings(action="ignore"):  # PyTorch's, of its own defaults
        for timing in timings(rows, options.seconds):
            print(_line(timing), flush=True)
            found.append(timing)
    misses = sorted((each for each in found if each.share_of_goal < 1), key=lambda each: each.share_of_goal)
    print("\nUnder their goals, worst first:", *map(_line, misses), sep="\n")
    print(f"\n{settings.current().engine} engine, {settings.thread_count()} threads")
    for (size, goal), passes in itertools.product(OP_GOALS.items(), ("forward", "both")):
        if ratios := [each.ratio for each in found if (each.size, each.passes) == (size, passes)]:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio < goal for ratio in ratios)
            print(f"{size:<7}{passes:<8}geometric mean {mean:.2f}; {slow} of {len(ratios)} under {goal}")
    missed_rows = {each.name for each in misses}
    print(f"{len(misses)} of {len(found)} figures, in {len(missed_rows)} of {len(rows)} rows, are under their goals")
    return int(bool(misses))


if __name__ == "__main__":
    raise SystemExit(main())
