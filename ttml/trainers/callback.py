"""The training loop's settings, and its hooks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

AT_LEAST_ONE = ("gradient_accumulation_steps", "max_seq_len")
INTERVALS = ("eval_interval", "save_interval", "save_seconds", "log_interval")
AT_LEAST_ZERO = (*INTERVALS, "max_steps", "warmup_steps", "max_grad_norm")


@dataclass
class SFTConfig:
    """An interval of 0 turns its job off, and so does a `max_grad_norm` of 0. The last step ends every interval."""

    max_steps: int = 1000
    gradient_accumulation_steps: int = 1
    eval_interval: int = 200
    save_interval: int = 500
    checkpoint_dir: str = "checkpoints"
    seed: int | None = None
    max_seq_len: int = 1024
    learning_rate: float = 2e-5
    warmup_steps: int = 0
    max_grad_norm: float = 0.0
    log_interval: int = 1
    gradient_checkpointing: bool = False
    checkpoint_name: str = "step_{step}.safetensors"
    checkpoint_prefix: str = ""
    save_seconds: float = 60.0  # the most work that a kill can cost, besides one step
    disable_progress_bar: bool = False

    def __post_init__(self) -> None:
        for least, names in (0, AT_LEAST_ZERO), (1, AT_LEAST_ONE):
            for name in names:
                if not least <= getattr(self, name) < math.inf:
                    raise ValueError(f"SFTConfig: {name} is {getattr(self, name)}; it must be {least} or more")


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
