"""Watching a run: the hooks that a trainer calls, and the progress that it shows."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ttml import mpi
from ttml.autograd import Tensor
from ttml.core.progress import Bar
from ttml.datasets import Batch
from ttml.device.ops.sharding import whole_shape

BAR = "{n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"  # tqdm's own leaves no room for the figures in 80 columns


class TrainerCallback:
    """Override the hooks that you need. Steps count from 1. Under MPI every rank calls them."""

    def on_train_begin(self, trainer: Any) -> None:
        pass

    def on_after_forward(self, trainer: Any, batch: Any, loss: float) -> None:
        """Once for each micro-batch, with its own mean loss."""

    def on_after_backward(self, trainer: Any, batch: Any) -> None:
        pass

    def on_before_optimizer_step(self, trainer: Any) -> None:
        """The gradients are accumulated and averaged over chips and ranks, and not yet clipped."""

    def on_step_end(self, trainer: Any, step: int, *figures: Any, **named: Any) -> None:
        """`SFTTrainer` gives the loss and the rate. Its `metrics` has them too, and any `val_loss`."""

    def on_eval_end(self, trainer: Any, step: int, eval_loss: float) -> None:
        pass

    def on_save(self, trainer: Any, step: int, path: str) -> None:
        pass

    def on_train_end(self, trainer: Any) -> None:
        pass


class Progress:
    """A bar on a terminal, and plain lines elsewhere."""

    def __init__(self, first_step: int, last_step: int, is_shown: bool) -> None:
        self._is_shown, self._first_step, self._last_step = is_shown, first_step, last_step
        self._started = self._shown_at = time.perf_counter()
        self._done = 0  # tokens or samples since `_shown_at`
        self._validation = ""
        on_terminal = is_shown and sys.stderr.isatty()
        self._bar = Bar(
            total=last_step, initial=first_step, bar_format=BAR, dynamic_ncols=True, disable=not on_terminal
        )

    def advance(self, metrics: Mapping[str, float], batches: Sequence[Batch], is_due: bool) -> None:
        """Note a step. The bar moves every time, and a line is printed when it is due or has a validation loss."""
        unit = "batches"
        for batch in batches:
            if isinstance(batch, Batch) and isinstance(batch.labels, Tensor):
                unit = "samples" if batch.input_ids.dtype.is_floating_point else "tokens"
                count = batch.tokens or math.prod(whole_shape(batch.labels.value))
                self._done += count * mpi.world().size // batch.copies
            else:
                self._done += 1
        if not self._is_shown or (self._bar.disable and not is_due and "val_loss" not in metrics):
            return
        if "val_loss" in metrics or self._bar.disable:
            self._validation = f", val loss {metrics['val_loss']:.4f}" if "val_loss" in metrics else ""
        now, step = time.perf_counter(), int(metrics["step"])
        figures = f"loss {metrics['loss']:.4f}{self._validation}, {self._done / (now - self._shown_at):,.0f} {unit}/s"
        if is_due:
            self._done, self._shown_at = 0, now
        if self._bar.disable:
            left = (now - self._started) / (step - self._first_step) * (self._last_step - step)
            print(f"step {step}/{self._last_step}: {figures}, {Bar.format_interval(left)} left", flush=True)
        else:
            self._bar.set_postfix_str(figures, refresh=False)
            self._bar.update()

    def close(self) -> None:
        self._bar.close()
