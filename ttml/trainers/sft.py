"""The one training loop."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ttml import checkpointing, mpi
from ttml.autograd import Tensor
from ttml.checkpointing import generators
from ttml.common.schedulers import linear_warmup_lambda
from ttml.common.utils import set_seed
from ttml.core.distributed import mean_over_chips, sync_buffers, sync_gradients
from ttml.datasets import Batch, InMemoryDataloader
from ttml.modules import AbstractModuleBase, LoraConfig
from ttml.modules.evaluation import evaluating
from ttml.optimizers import OptimizerBase, create_optimizer
from ttml.trainers.interrupts import deferred_signals
from ttml.trainers.modelling import masked_cross_entropy, prepared, saved_tensors, takes_mask, weighed_over_ranks
from ttml.trainers.progress import Progress
from ttml.trainers.sft_config import SFTConfig, TrainerCallback

Schedule = Callable[[int], float]
"""A function of the number of steps already taken, so the first step uses its value at 0."""


class SFTTrainer:
    """Trains `model` on batches, on one chip, on an open mesh, or across MPI ranks.

    The learning rate is `lr_schedule(step)`, or else the optimizer's own times `lr_lambda(step)`, which defaults to
    the config's warm-up. `config.learning_rate` is for an optimizer that is given as None, or as a dict with no `lr`.
    """

    def __init__(
        self,
        model: AbstractModuleBase,
        train_dataloader: Iterable[Batch],
        eval_dataloader: Iterable[Batch] | None,
        config: SFTConfig,
        optimizer: OptimizerBase | Mapping[str, Any] | None = None,
        peft_config: LoraConfig | None = None,
        lr_schedule: Schedule | None = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        compute_loss_func: Callable[[Tensor, Batch], Tensor] | None = None,
        loss_composer: Any = None,
        attention_mask: Tensor | None = None,
        *,
        lr_lambda: Schedule | None = None,
        precision: Mapping[str, str] | None = None,
    ) -> None:
        if lr_schedule and lr_lambda:
            raise ValueError("SFTTrainer: give lr_schedule or lr_lambda, not both")
        if peft_config and isinstance(optimizer, OptimizerBase):
            raise ValueError("SFTTrainer: an optimizer made before the adapters cannot train them; give a dict")
        self.world = mpi.world()
        if config.seed is not None:
            set_seed(config.seed)
        self._mask = (attention_mask,) if attention_mask is not None or takes_mask(model) else ()
        self.model = prepared(model, config.gradient_checkpointing, peft_config, precision or {})
        self.parameters = self.model.parameters()
        if not isinstance(optimizer, OptimizerBase):
            optimizer = create_optimizer({"lr": config.learning_rate, **(optimizer or {})}, self.parameters)
        self.optimizer, self.config, self.callbacks = optimizer, config, list(callbacks or ())
        self.train_dataloader, self.eval_dataloader = train_dataloader, eval_dataloader
        self.final_eval_dataloader: Iterable[Batch] | None = None  # a larger set for the last step, if wanted
        self.lr_schedule, self.lr_lambda = lr_schedule, lr_lambda or linear_warmup_lambda(config.warmup_steps)
        self.compute_loss_func, self.loss_composer = compute_loss_func or masked_cross_entropy, loss_composer
        self.step = 0
        self.metrics: dict[str, float] = {}  # of the latest step
        self.header: dict[str, Any] = {}  # JSON values to keep in every checkpoint
        self._position = (0, 0)  # the epoch, and the batches taken from it

    def train(self) -> None:
        """Run to `config.max_steps`. Ctrl-C and SIGTERM finish the step, save, and raise SystemExit."""
        with self.world.failing_together(), deferred_signals() as signals:
            if isinstance(self.train_dataloader, InMemoryDataloader):
                self.world.check_batch_size(self.train_dataloader.batch_size)
            self.world.copy_from_first(self.parameters)
            self.model.train()
            self._notify("on_train_begin")
            batches, stopped_by = self._batches(), 0
            is_shown = self.world.is_first and self.config.log_interval > 0
            with closing(Progress(self.step, self.config.max_steps, is_shown)) as progress:
                while self.step < self.config.max_steps and not stopped_by:
                    stopped_by = self._train_step(batches, progress, signals)
            self._sync_buffers()
            self._notify("on_train_end")
        if stopped_by:
            raise SystemExit(128 + stopped_by)

    def compute_loss(self, batch: Batch) -> Tensor:
        return self.compute_loss_func(self.model(batch.input_ids, *self._mask), batch)

    def compute_gradients(self, batches: Sequence[Batch]) -> list[Tensor]:
        """Replace the gradients by those of the mean loss over `batches`, chips and ranks. Returns each loss."""
        self.optimizer.zero_grad()
        losses = []
        with self.world.own_dropout():
            for batch in batches:
                losses.append(self.compute_loss(weighed_over_ranks(batch, self.world)))
                (losses[-1] * (1 / len(batches)) if len(batches) > 1 else losses[-1]).backward()
        sync_gradients(self.parameters)
        self.world.average_gradients(self.parameters)
        return losses

    def update(self) -> None:
        """Set this step's learning rate, clip once, and step the optimizer."""
        if self.lr_schedule:
            self.optimizer.set_lr(self.lr_schedule(self.step))
        else:
            factor = self.lr_lambda(self.step)
            self.optimizer.set_group_lrs([lr * factor for lr in self.optimizer.get_initial_group_lrs()])
        self._notify("on_before_optimizer_step")
        if self.config.max_grad_norm:
            self.optimizer.clip_and_step(self.config.max_grad_norm)
        else:
            self.optimizer.step()
        self.step += 1

    def evaluate(self, batches: Iterable[Batch] | None = None) -> float:
        """The mean loss over `batches`, or else over `eval_dataloader`, without dropout."""
        batches = self.eval_dataloader if batches is None else batches
        self._sync_buffers()
        with evaluating(self.model):
            weighed = (weighed_over_ranks(batch, self.world) for batch in batches or ())
            losses = [(self._read(self.compute_loss(batch)), batch.examples or 1) for batch in weighed]
        if not losses:
            raise ValueError("SFTTrainer: eval_dataloader gave no batches; use a smaller batch, or drop_last=False")
        own = math.fsum(loss * weight for loss, weight in losses) / sum(weight for _, weight in losses)
        return sum(self.world.gather(own)) / self.world.size

    def save_checkpoint(self, path: str | Path) -> None:
        """Write all that `load_checkpoint` needs. Under MPI every rank calls this, and the first one writes."""
        self._sync_buffers()
        if self.world.is_first:
            header = {**self.header, "step": self.step, "data_position": self._position}
            checkpointing.save_checkpoint(path, header, saved_tensors(self.model), self.optimizer)
        self.world.gather(None)

    def load_checkpoint(self, path: str | Path) -> None:
        """Go back to where `save_checkpoint` was called, so that `train` continues exactly."""
        if "data_position" not in checkpointing.read_header(path):
            raise ValueError(f"{path} was not saved by a trainer: load it with ttml.checkpointing.load_checkpoint")
        header = checkpointing.load_checkpoint(path, saved_tensors(self.model), self.optimizer)
        self.step, self._position = header["step"], tuple(header["data_position"])

    def _train_step(self, source: Iterator[Batch], progress: Progress, signals: Sequence[int]) -> int:
        """One step, with whatever is due after it. Returns the stop signal that any rank has had, or 0."""
        config = self.config
        batches = list(itertools.islice(source, config.gradient_accumulation_steps))
        own_loss = sum(map(self._read, self.compute_gradients(batches))) / len(batches)
        losses, stops = zip(*self.world.gather((own_loss, max(signals, default=0))), strict=True)
        loss, stopped_by = sum(losses) / len(losses), int(max(stops))
        _require_finite(loss, f"at step {self.step + 1}")
        self.update()

        self.metrics = {"step": self.step, "loss": loss, "lr": self.optimizer.get_lr()}
        if self.eval_dataloader is not None and self._is_due(config.eval_interval):
            val_loss = self.evaluate(self.final_eval_dataloader if self.step == config.max_steps else None)
            self.metrics["val_loss"] = _require_finite(val_loss, f"in validation after step {self.step}")
        progress.advance(self.metrics, batches, self._is_due(config.log_interval))
        self._notify("on_step_end", self.step, loss, self.metrics["lr"])
        if "val_loss" in self.metrics:
            self._notify("on_eval_end", self.step, self.metrics["val_loss"])
        if self._is_due(config.save_interval) or (stopped_by and config.save_interval):
            with evaluating(self.model):  # the weights may be finite and yet already ruined
                _require_finite(self._read(self.compute_loss(batches[-1])), f"after step {self.step}")
            path = Path(config.checkpoint_dir) / config.checkpoint_name.format(step=self.step)
            self.save_checkpoint(path)
            self._notify("on_save", self.step, str(path))
        return stopped_by

    def _batches(self) -> Iterator[Batch]:
        """The training batches without end, from the saved position."""
        loader = self.train_dataloader
        while True:
            epoch, start = self._position
            batches = loader.batches(epoch, start) if isinstance(loader, InMemoryDataloader) else _after(loader, start)
            for taken, batch in enumerate(batches, start + 1):
                self._position = epoch, taken
                yield batch
            if self._position[1] == 0:
                raise ValueError("SFTTrainer: train_dataloader gave no batches; use more data or a smaller batch")
            self._position = epoch + 1, 0

    def _sync_buffers(self) -> None:
        """Each replica's batch norm has seen other examples. As in PyTorch, the first one's statistics count."""
        buffers = dict(self.model.named_buffers())
        sync_buffers(buffers.values())
        self.world.copy_from_first(buffers)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and (self.step % interval == 0 or self.step == self.config.max_steps)

    def _read(self, loss: Tensor) -> float:
        return float(loss.to_numpy(composer=self.loss_composer).mean()) if self.loss_composer else mean_over_chips(loss)

    def _notify(self, hook: str, *details: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self, *details)


def _after(loader: Iterable[Batch], count: int) -> Iterator[Batch]:
    """Skip `count` batches of a loader that cannot seek. What it draws for them was already drawn before the save."""
    batches = iter(loader)
    if count:
        states = generators.get_states()
        next(itertools.islice(batches, count - 1, None), None)
        generators.set_states(states)
    return batches


def _require_finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss is {loss} {when}, so training stopped and no checkpoint was replaced; "
            "try a lower learning rate, or gradient clipping"
        )
    return loss
