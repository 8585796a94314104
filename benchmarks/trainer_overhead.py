"""What `ttml train` costs over the bare benchmark's gpt-small step: `python -m benchmarks.trainer_overhead`.

The two take turns in one process, so that both see the same machine. The run's time has everything between its steps:
batches, the schedule, metrics, progress, validation and checkpoints.
"""

import argparse
import tempfile
import time
from typing import Any

from benchmarks.contenders import Contender, on_ttml
from ttml.trainers import TrainerCallback, train

TARGET = 1.05
TURN = 10  # steps


class TakingTurns(TrainerCallback):
    """Times the steps after `warm_up` up to `last`, and as many of the bare loop's."""

    def __init__(self, warm_up: int, last: int) -> None:
        self.bare_step = on_ttml.train(Contender("ttml", "bfloat16"), "gpt-small")
        self.warm_up, self.last = warm_up, last
        self.run_seconds = self.bare_seconds = self.turn_began = 0.0

    def on_step_end(self, trainer: Any, step: int, loss: float, lr: float) -> None:
        if step % TURN:
            return
        paused = time.perf_counter()
        for _ in range(TURN):
            self.bare_step()
        if self.warm_up < step <= self.last:
            self.run_seconds += paused - self.turn_began
            self.bare_seconds += time.perf_counter() - paused
        self.turn_began = time.perf_counter()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50, help=f"of {TURN} steps (%(default)s: one checkpoint's worth)")
    parser.add_argument("--warm-up-turns", type=int, default=26, help="(%(default)s: past the first validation)")
    parser.add_argument("--data", help="a corpus (the built-in text)")
    args = parser.parse_args()
    steps, warm_up = args.turns * TURN, args.warm_up_turns * TURN
    turns = TakingTurns(warm_up, warm_up + steps)
    changes = {"max_steps": turns.last + 1, "data_path": args.data, "sample_tokens": 0, "final_validation_tokens": None}
    with tempfile.TemporaryDirectory() as folder:
        train("gpt-small", out=folder, overrides=changes, callbacks=[turns])
    ratio = turns.run_seconds / turns.bare_seconds
    print(
        f"ttml train {turns.run_seconds / steps * 1e3:.2f} ms a step, bare {turns.bare_seconds / steps * 1e3:.2f}: "
        f"{ratio:.3f} times (target: {TARGET} or less)"
    )
    return int(ratio > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
