"""Tokens a second of `ttml train` on gpt-medium, for one MPI rank and for two: `python -m benchmarks.mpi_scaling`.

Each rank has one core. Two ranks are timed with a batch each, as a job is usually scaled, and with one batch shared.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.workloads import WORKLOADS
from ttml import mpi
from ttml.trainers import TrainerCallback, train

TARGET = 1.7
WARM_UP = 2  # steps
RESULT = "tokens a second:"


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, trainer: Any, step: int, loss: float, lr: float) -> None:
        self.times.append(time.perf_counter())


def run_as_rank(workload: str, batch: int, steps: int) -> None:
    size, stopwatch = WORKLOADS[workload].size, Stopwatch()
    assert size is not None
    model = {"num_blocks": size.blocks, "num_heads": size.heads, "embedding_dim": size.width, "dropout_prob": 0}
    run = {"batch_size": batch, "max_steps": WARM_UP + steps, "use_clip_grad_norm": True, "validation_fraction": 0}
    changes = model | run | {"max_sequence_length": size.context, "sample_tokens": 0}
    with tempfile.TemporaryDirectory() as folder:
        train("nanogpt", out=folder, overrides=changes, callbacks=[stopwatch])
    times = stopwatch.times[WARM_UP - 1 :]
    if mpi.world().is_first:
        print(RESULT, batch * size.context / statistics.median(b - a for a, b in itertools.pairwise(times)))


def launch(ranks: int, batch: int, args: argparse.Namespace) -> float:
    options = ["--workload", args.workload, "--steps", str(args.steps), "--as-rank-with-batch", str(batch)]
    command = ["mpiexec", "-n", str(ranks), sys.executable, "-m", "benchmarks.mpi_scaling", *options]
    printed = subprocess.check_output(command, env=os.environ | {"TTML_NUM_THREADS": "1"}, text=True)
    return float(printed.rpartition(RESULT)[2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="gpt-medium", choices=["gpt-small", "gpt-medium"])
    parser.add_argument("--steps", type=int, default=6, help="timed in each job (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="of the three jobs, in turn (%(default)s)")
    parser.add_argument("--as-rank-with-batch", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank_with_batch:
        run_as_rank(args.workload, args.as_rank_with_batch, args.steps)
        return 0
    batch = WORKLOADS[args.workload].batch
    jobs = [(1, batch), (2, 2 * batch), (2, batch)]
    rounds = [[launch(*job, args) for job in jobs] for _ in range(args.rounds)]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for (ranks, rows), rate in zip(jobs, rates, strict=True):
        print(f"ranks {ranks}, global batch {rows:2}: {rate:7,.0f} tokens a second, {rate / rates[0]:.2f} times")
    print(f"target for a batch each: {TARGET} times or more")
    return int(rates[1] / rates[0] < TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
