"""Runs a PyTorch script for a few steps, on whichever library `import torch` gives, and prints what they cost.

    python stopwatch.py LAUNCHED MARK CALLS SCRIPT [ARGS ...]

`LAUNCHED` is the `time.time()` at which the process was asked for. A step is `CALLS` calls of the method `MARK`, such
as Tensor.backward, with all that the script does between them.
"""

import operator
import os
import resource
import runpy
import sys
import time

import torch

WARM_UP, FEWEST, SECONDS = 2, 2, 0.75  # steps that count as start-up; then the steps and seconds that must follow


def report(launched: float, ends: list[float]) -> None:
    """The seconds of start-up, the mean seconds of a step after the first quarter of them, and the most bytes held."""
    timed = ends[max(WARM_UP, len(ends) // 4) :]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if len(timed) > FEWEST:
        print(f"\nstopwatch {ends[WARM_UP] - launched} {(timed[-1] - timed[0]) / (len(timed) - 1)} {peak}")


def watch(mark: str, calls: int, ends: list[float]) -> None:
    """Note in `ends` when each step ends, and stop the script once enough have."""
    path, _, name = mark.rpartition(".")
    owner, count = operator.attrgetter(path)(torch), 0
    method = getattr(owner, name)

    def marking(*args, **keywords):
        nonlocal count
        if not (count := (count + 1) % calls):
            ends.append(time.time())
            if len(ends) > WARM_UP + FEWEST and ends[-1] - ends[WARM_UP] > SECONDS:
                sys.exit()
        return method(*args, **keywords)

    setattr(owner, name, marking)


if __name__ == "__main__":
    launched, mark, calls, *sys.argv = sys.argv[1:]
    watch(mark, int(calls), ends := [])
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        report(float(launched), ends)
