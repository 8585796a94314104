"""The one training loop."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttml import checkpointing, compiler, mpi, seeding
from ttml.autograd import Tensor
from ttml.common.schedulers import linear_warmup_lambda
from ttml.core.distributed import mean_over_chips, sync_buffers, sync_gradients
from ttml.core.files import link
from ttml.core.state import by_name
from ttml.datasets import Batch, InMemoryDataloader
from ttml.modules import AbstractModuleBase, LoraConfig
from ttml.modules.evaluation import evaluating
from ttml.optimizers import OptimizerBase, create_optimizer
from ttml.trainers.callback import Progress, TrainerCallback
from ttml.trainers.feed import Feed
from ttml.trainers.interrupts import deferred_signals
from ttml.trainers.modelling import (
    label_count,
    loss_of,
    masked_cross_entropy,
    prepared,
    shard,
    takes_mask,
    truncated_count,
)

Schedule = Callable[[int], float]
"""A function of the number of steps already taken, so the first step uses its value at 0."""

SAVING_SHARE = 0.05  # the most of a run's time that saves by the clock may take
MOST_EMPTY_STEPS = 1000  # in a row, from a loader whose epoch does not end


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
    enable_fsdp: bool = False
    fsdp_reshard_after_forward: bool = True
    fsdp_replicate_params: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = int(name in ("gradient_accumulation_steps", "max_seq_len"))
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise ValueError(f"SFTConfig: {name} is {value}; it must be {least} or more")


class SFTTrainer:
    """Trains `model` on batches, on one chip, on an open mesh, or across MPI ranks.

    The learning rate is `lr_schedule(step)`, or else the optimizer's own times `lr_lambda(step)`, which defaults to
    the config's warm-up. `config.learning_rate` is for an optimizer that is given as None, or as a dict with no `lr`.

    As in tt-train, a subclass may override `_compute_loss`, `_lr_schedule`, `_eval` and `_save_checkpoint`.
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
        checkpoint_saver: Callable[[Any, str], object] | None = None,
        checkpoint_loader: Callable[[Any, str], int] | None = None,
        *,
        lr_lambda: Schedule | None = None,
        precision: Mapping[str, str] | None = None,
    ) -> None:
        if lr_schedule and lr_lambda:
            raise ValueError("SFTTrainer: give lr_schedule or lr_lambda, not both")
        if peft_config and isinstance(optimizer, OptimizerBase):
            raise ValueError("SFTTrainer: an optimizer made before the adapters cannot train them; give a dict")
        if config.enable_fsdp and isinstance(optimizer, OptimizerBase):
            raise ValueError(
                "SFTTrainer: an optimizer made before enable_fsdp has state of the wrong size; give a dict"
            )
        self.world = mpi.world()
        if config.seed is not None:
            seeding.manual_seed(config.seed)
        self._attention_mask, self._takes_mask = attention_mask, attention_mask is not None or takes_mask(model)
        self.model = prepared(model, config.gradient_checkpointing, peft_config, precision or {})
        if config.enable_fsdp:
            shard(self.model, config.fsdp_reshard_after_forward, config.fsdp_replicate_params)
        self.parameters = by_name(self.model.parameters())
        if not isinstance(optimizer, OptimizerBase):
            optimizer = create_optimizer({"lr": config.learning_rate, **(optimizer or {})}, self.parameters)
        self.optimizer, self.config, self.callbacks = optimizer, config, list(callbacks or ())
        self.train_dataloader, self.eval_dataloader = train_dataloader, eval_dataloader
        self.final_eval_dataloader: Iterable[Batch] | None = None  # a larger set for the last step, if wanted
        self.lr_schedule, self.lr_lambda = lr_schedule, lr_lambda or linear_warmup_lambda(config.warmup_steps)
        self.compute_loss_func, self._loss_composer = compute_loss_func or masked_cross_entropy, loss_composer
        self._saver, self._loader = checkpoint_saver, checkpoint_loader
        self.step: int = 0
        self.metrics: dict[str, float] = {}  # of the latest step
        self.header: dict[str, Any] = {}  # values to keep in every checkpoint
        self._feed, self._loss_of = Feed(), compiler.compile(loss_of)
        self._truncated = 0  # examples of the first epoch that lost their labels, on all ranks
        self._save_due = math.inf  # by the clock
        self._interim: list[Path] = []  # the files of the last save, if only the clock asked for it

    @property
    def _optimizer(self) -> OptimizerBase:
        """tt-train's name, which subclasses use."""
        return self.optimizer

    @_optimizer.setter
    def _optimizer(self, optimizer: OptimizerBase) -> None:
        self.optimizer = optimizer

    def train(self) -> None:
        """Run to `config.max_steps`. Ctrl-C, SIGTERM and SIGHUP finish the step, save, and raise SystemExit."""
        config = self.config
        with self.world.failing_together(), deferred_signals() as signals:
            if isinstance(self.train_dataloader, InMemoryDataloader):
                self.world.check_batch_size(self.train_dataloader.batch_size)
            self.world.copy_from_first(self.parameters)
            self.model.train()
            self._notify("on_train_begin")
            batches, stopped_by = self._feed.batches(self.train_dataloader), 0
            self._save_due = time.monotonic() + config.save_seconds
            is_shown = self.world.is_first and config.log_interval > 0 and not config.disable_progress_bar
            with closing(Progress(self.step, config.max_steps, is_shown)) as progress:
                while self.step < config.max_steps and not stopped_by:
                    stopped_by = self._train_step(batches, progress, signals)
            if self._truncated and self.world.is_first:
                print(f"{self._truncated} examples lost every label to the length limit", file=sys.stderr)
            self._sync_buffers()
            self._notify("on_train_end")
        if stopped_by:
            raise SystemExit(128 + stopped_by)

    def remove_callback(self, callback: TrainerCallback) -> None:
        """Safe inside a hook, and for a callback that is absent."""
        self.callbacks = [each for each in self.callbacks if each is not callback]

    def compute_gradients(
        self, batches: Sequence[Batch], shares: Sequence[float] | None = None
    ) -> list[tuple[Tensor, float]]:
        """Replace the gradients by those of the mean loss over the labels of `batches`, on all chips and ranks.

        Returns each batch's loss, with its share of this rank's.
        """
        self.optimizer.zero_grad()
        losses = []
        reports = self._reports_losses()
        with self.world.own_dropout():
            for batch, share in zip(batches, shares or self._shares(batches), strict=False):
                if not share:
                    continue
                loss = self._compute_loss(batch)
                if reports:  # reading the loss here makes the host wait
                    self._notify("on_after_forward", batch, self._read(loss))
                (loss if share == 1 else loss * share).backward()
                self._notify("on_after_backward", batch)
                losses.append((loss, share))
        sync_gradients(self.parameters, mpi.DATA_AXES)
        self.world.average_gradients(self.parameters)
        return losses

    def update(self) -> None:
        """Set this step's learning rate, clip once, and step the optimizer."""
        first, *others = self.optimizer.get_initial_group_lrs()
        rate = self._lr_schedule(self.step)
        if self.lr_schedule:
            self.optimizer.set_lr(rate)  # the other groups keep their proportion
        else:
            factor = rate / first if first else self.lr_lambda(self.step)
            self.optimizer.set_group_lrs([rate, *(each * factor for each in others)])
        self._notify("on_before_optimizer_step")
        if self.config.max_grad_norm:
            self.optimizer.clip_and_step(self.config.max_grad_norm)
        else:
            self.optimizer.step()
        self.step += 1

    def evaluate(self, batches: Iterable[Batch] | None = None) -> float:
        """The mean loss over the labels of `batches`, or else of `eval_dataloader`, without dropout."""
        batches = self.eval_dataloader if batches is None else batches
        self._sync_buffers()
        total = labels = truncated = 0.0
        with evaluating(self.model):
            for batch in batches or ():
                truncated += truncated_count(batch)
                if count := self._label_count(batch):
                    total, labels = total + self._read(self._compute_loss(batch)) * count, labels + count
        total, labels, truncated = map(math.fsum, zip(*self.world.gather((total, labels, truncated)), strict=True))
        if not labels:
            raise ValueError(_no_labels("eval_dataloader", round(truncated)))
        return total / labels

    def save_checkpoint(self, path: str | Path) -> None:
        """Write all that `load_checkpoint` needs. Under MPI every rank calls this, and the first one writes."""
        self._sync_buffers()
        path, feed = Path(path).expanduser(), self._feed
        ranks = self.world.gather({"order": feed.order, "generators": self.world.size > 1 and seeding.get_states()})
        if self.world.is_first and self._saver:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._saver(self, str(path))
        elif self.world.is_first:
            header = {**self.header, "step": self.step, "data_position": [feed.epoch, feed.taken], "ranks": ranks}
            checkpointing.save_checkpoint(path, header, self.model.parameters(), self.optimizer)
        self.world.gather(None)

    def load_checkpoint(self, path: str | Path) -> int:
        """Go back to where `save_checkpoint` was called, so that `train` continues exactly. Returns the step."""
        if self._loader:
            self.step = self._loader(self, str(Path(path).expanduser()))
            self._feed.skip_to(self.step * self.config.gradient_accumulation_steps, self.train_dataloader)
            return self.step
        if "data_position" not in checkpointing.read_header(path):
            raise ValueError(f"{path} was not saved by a trainer: load it with ttml.checkpointing.load_checkpoint")
        header = checkpointing.load_checkpoint(path, self.model.parameters(), self.optimizer)
        self.step = int(header["step"])
        self._feed.epoch, self._feed.taken = header["data_position"]
        if ranks := header.get("ranks"):
            self._feed.order = ranks[self.world.rank % len(ranks)]["order"]
            if self.world.rank < len(ranks) and ranks[0]["generators"]:
                seeding.set_states(ranks[self.world.rank]["generators"])
        return self.step

    def _reports_losses(self) -> bool:
        return any(_overrides(callback, "on_after_forward") for callback in self.callbacks)

    def _compute_loss(self, batch: Batch) -> Tensor:
        mask = (getattr(batch, "packing", None) or self._attention_mask,) if self._takes_mask else ()
        is_interrupted = self._reports_losses()  # a callback might start a profile, which needs the eager backward pass
        return (loss_of if is_interrupted else self._loss_of)(self.model, self.compute_loss_func, batch, *mask)

    def _lr_schedule(self, step: int) -> float:
        return self.lr_schedule(step) if self.lr_schedule else self.optimizer.get_initial_lr() * self.lr_lambda(step)

    def _eval(self) -> float:
        return self.evaluate(self.final_eval_dataloader if self.step == self.config.max_steps else None)

    def _save_checkpoint(self) -> None:
        path, *other_names = self._checkpoint_paths()
        self.save_checkpoint(path)
        for name in other_names if self.world.is_first else ():
            link(path, name)

    def _checkpoint_paths(self) -> list[Path]:
        """Where this step's checkpoint goes, and then the name that tt-train's scripts look for."""
        config = self.config
        name = f"{config.checkpoint_prefix}_" * bool(config.checkpoint_prefix) + config.checkpoint_name
        path = Path(config.checkpoint_dir, name.format(step=self.step)).expanduser()
        if config.checkpoint_name != SFTConfig.checkpoint_name:
            return [path]
        return [path.with_suffix(".pkl")] if self._saver else [path, path.with_suffix(".pkl")]

    def _train_step(self, source: Iterator[Batch], progress: Progress, signals: Sequence[int]) -> int:
        """One step, with whatever is due after it. Returns the stop signal that any rank has had, or 0."""
        config = self.config
        batches, shares = self._next_labelled(source)
        own_loss = sum(self._read(loss) * share for loss, share in self.compute_gradients(batches, shares))
        news = own_loss, next(iter(signals), 0), config.save_seconds > 0 and time.monotonic() >= self._save_due
        losses, stops, overdue = zip(*self.world.gather(news), strict=True)
        loss, stopped_by = _require_finite(sum(losses) / len(losses), f"at step {self.step + 1}"), int(max(stops))
        self.update()

        self.metrics = {"step": self.step, "loss": loss, "lr": self.optimizer.get_lr()}
        if self.eval_dataloader is not None and self._is_due(config.eval_interval):
            self.metrics["val_loss"] = _require_finite(self._eval(), f"in validation after step {self.step}")
        progress.advance(self.metrics, batches, self._is_due(config.log_interval))
        self._notify("on_step_end", self.step, loss, self.metrics["lr"])
        if "val_loss" in self.metrics:
            self._notify("on_eval_end", self.step, self.metrics["val_loss"])
        is_kept = self._is_due(config.save_interval) or bool(stopped_by)
        if config.save_interval and (is_kept or any(overdue)):
            self._save_if_sound(batches[shares.index(max(shares))], is_kept)
        return stopped_by

    def _save_if_sound(self, batch: Batch, is_kept: bool) -> None:
        """A checkpoint that is not `is_kept` goes when the next one is there, so that the clock fills no disk."""
        started = time.monotonic()
        if self._label_count(batch):
            with evaluating(self.model), seeding.undoing_draws():  # the weights may be finite and yet already ruined
                _require_finite(self._read(self._compute_loss(batch)), f"after step {self.step}")
        self._save_checkpoint()
        paths = self._checkpoint_paths()
        for path in set(self._interim) - set(paths) if self.world.is_first and paths[0].exists() else ():
            path.unlink(missing_ok=True)
        self._interim, now = [] if is_kept else paths, time.monotonic()
        self._save_due = now + max(self.config.save_seconds, (now - started) / SAVING_SHARE)
        self._notify("on_save", self.step, str(paths[0]))

    def _next_labelled(self, source: Iterator[Batch]) -> tuple[list[Batch], list[float]]:
        """The next step's batches and their shares. Batches that have no label between them make no step."""
        first_epoch = self._feed.epoch
        for tries in itertools.count():
            batches, truncated = [], 0.0
            for batch in itertools.islice(source, self.config.gradient_accumulation_steps):
                batches.append(batch)
                truncated += truncated_count(batch) * (self._feed.epoch == 0)
            news = self.world.gather((truncated, self._feed.epoch - first_epoch))
            self._truncated += round(sum(count for count, _ in news))
            if shares := self._shares(batches):
                return batches, shares
            is_endless = tries > MOST_EMPTY_STEPS and not isinstance(self.train_dataloader, Sized)
            if is_endless or min(epochs for _, epochs in news) > 1:
                break
        raise ValueError(_no_labels("train_dataloader", self._truncated))

    def _shares(self, batches: Sequence[Batch]) -> list[float]:
        """What to multiply each batch's loss by, so that every label weighs the same. Empty if no rank has one."""
        counts = [self._label_count(batch) for batch in batches]
        total = sum(self.world.gather(sum(counts)))
        return [count * self.world.size / total for count in counts] if total else []

    def _label_count(self, batch: Batch) -> float:
        is_default = self.compute_loss_func is masked_cross_entropy
        return label_count(batch, is_default and type(self)._compute_loss is SFTTrainer._compute_loss)

    def _sync_buffers(self) -> None:
        """Each replica's batch norm has seen other examples. As in PyTorch, the first one's statistics count."""
        buffers = dict(self.model.named_buffers())
        sync_buffers(buffers.values())
        self.world.copy_from_first(buffers)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and (self.step % interval == 0 or self.step == self.config.max_steps)

    def _read(self, loss: Tensor) -> float:
        composer = self._loss_composer
        return float(loss.to_numpy(composer=composer).mean()) if composer else mean_over_chips(loss)

    def _notify(self, hook: str, *details: Any) -> None:
        for callback in self.callbacks:
            if hasattr(callback, hook):  # a callback need not derive from TrainerCallback
                getattr(callback, hook)(self, *details)


def _overrides(callback: TrainerCallback, hook: str) -> bool:
    method = getattr(callback, hook, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(TrainerCallback, hook)


def _no_labels(loader: str, truncated: int) -> str:
    if truncated:
        return f"SFTTrainer: all {truncated} examples of {loader} lost every label to the length limit; raise it"
    return f"SFTTrainer: {loader} gave no batches with a label; check the labels, or use a smaller batch"


def _require_finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss is {loss} {when}, so training stopped and no checkpoint was replaced; "
            "try a lower learning rate, or gradient clipping"
        )
    return loss
