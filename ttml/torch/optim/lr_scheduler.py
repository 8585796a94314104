"""Schedules of the learning rate. Each sets `lr` in an optimizer's groups when it is made, and at every `step`."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ttml.device.runtime import dry
from ttml.torch._names import lacking
from ttml.torch.optim.optimizer import Optimizer

__getattr__ = lacking(__name__)

PerGroup = Any  # one value for all of an optimizer's groups, or a list with one for each


def _for_each_group(optimizer: Optimizer, name: str, given: PerGroup) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values, but the optimizer has {count} groups")
    return values


def _falling_cosine(progress: float) -> float:
    """From 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


@dry.restored
class LRScheduler:
    """Derive from this and write `get_lr`, from `last_epoch` and `base_lrs`."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"last_epoch={last_epoch} resumes a schedule, so first load the optimizer's state")
            group.setdefault("initial_lr", group["lr"])
        self.optimizer, self.last_epoch, self._step_count = optimizer, last_epoch, 0
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(); define it")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    def _current(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, lrs: Sequence[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, lrs, strict=True):
            group["lr"] = lr
        self._last_lr = list(lrs)

    def step(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state_dict.items() if name not in self._unsaved})


_LRScheduler = LRScheduler


class _ByFactor(LRScheduler):
    """The rate's height above `eta_min` follows `_factor`. A step scales the present rate, so schedules can chain."""

    eta_min = 0.0
    _steps_on_resuming = False  # whether being made with a `last_epoch` already counts as a step, as in PyTorch

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _get_closed_form_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._factor(self.last_epoch) for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        if self._step_count == 1 and self.last_epoch > 0 and not self._steps_on_resuming:
            return self._current()  # resumed, with the rate in the optimizer's state
        before = self._factor(self.last_epoch - 1) if self.last_epoch > 0 else 1.0
        if not before:
            return self._get_closed_form_lr()
        ratio = self._factor(self.last_epoch) / before
        return [self.eta_min + (lr - self.eta_min) * ratio for lr in self._current()]


class StepLR(_ByFactor):
    _steps_on_resuming = True

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_ByFactor):
    _steps_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, epoch)


class ExponentialLR(_ByFactor):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_ByFactor):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_ByFactor):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class PolynomialLR(_ByFactor):
    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(1 - min(epoch / self.total_iters, 1), self.power)


class CosineAnnealingLR(_ByFactor):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _falling_cosine(epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """`step` may be given a fraction of an epoch."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"CosineAnnealingWarmRestarts: T_0={T_0} and T_mult={T_mult} must both be 1 or more")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        elapsed, period = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while elapsed >= period:
            elapsed, period = elapsed - period, period * self.T_mult
        return [self.eta_min + (base - self.eta_min) * _falling_cosine(elapsed / period) for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """The first rate times a function of the epoch. The functions are not part of the saved state."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(self, optimizer: Optimizer, lr_lambda: PerGroup, last_epoch: int = -1) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = _for_each_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """The present rate times a function of the epoch."""

    def get_lr(self) -> list[float]:
        if self._step_count == 1 or not self.last_epoch:
            return self._current()
        return [lr * factor(self.last_epoch) for lr, factor in zip(self._current(), self.lr_lambdas, strict=True)]


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, down as the rate goes up."""

    def _cycle(self, optimizer: Optimizer, is_cycled: bool, lowest: PerGroup, highest: PerGroup) -> None:
        if is_cycled and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
        ends = _for_each_group(optimizer, "base_momentum", lowest), _for_each_group(optimizer, "max_momentum", highest)
        self.momentums = list(zip(*ends, strict=True)) if is_cycled else []

    def _lower_momentum(self, share: float) -> None:
        for group, (lowest, highest) in zip(self.optimizer.param_groups, self.momentums, strict=False):
            momentum = highest - (highest - lowest) * share
            group.update({"betas": (momentum, *group["betas"][1:])} if "betas" in group else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    _unsaved = ("optimizer", "scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode is {mode!r}; give 'triangular', 'triangular2' or 'exp_range'")
        self._cycle(optimizer, cycle_momentum, base_momentum, max_momentum)
        self.max_lrs = _for_each_group(optimizer, "max_lr", max_lr)
        self.up, self.down = step_size_up, step_size_up if step_size_down is None else step_size_down
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        if last_epoch == -1:
            for group, lr in zip(optimizer.param_groups, _for_each_group(optimizer, "base_lr", base_lr), strict=True):
                group["lr"] = lr
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        cycles, elapsed = divmod(self.last_epoch, self.up + self.down)
        share = elapsed / self.up if elapsed <= self.up else 1 - (elapsed - self.up) / self.down
        if self.scale_fn is not None:
            share *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            share *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        self._lower_momentum(share)
        return [base + (peak - base) * share for base, peak in zip(self.base_lrs, self.max_lrs, strict=True)]


class OneCycleLR(_WithMomentum):
    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if self.total_steps < 1:
            raise ValueError("OneCycleLR: give total_steps, or both epochs and steps_per_epoch")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy is {anneal_strategy!r}; give 'cos' or 'linear'")
        self._cycle(optimizer, cycle_momentum, base_momentum, max_momentum)
        self.anneal_strategy, rise = anneal_strategy, pct_start * self.total_steps - 1
        # The corners of the schedule: a step, the rate as a share of max_lr, and how far the momentum is lowered.
        self.corners = [
            (0.0, 1 / div_factor, 0.0),
            (rise, 1.0, 1.0),
            *[(2 * rise, 1 / div_factor, 0.0)] * three_phase,
            (self.total_steps - 1.0, 1 / div_factor / final_div_factor, 0.0),
        ]
        if last_epoch == -1:
            for group, peak in zip(optimizer.param_groups, _for_each_group(optimizer, "max_lr", max_lr), strict=True):
                group.update(initial_lr=peak / div_factor, max_lr=peak)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: this is step {self.last_epoch}, but total_steps is {self.total_steps}")
        phase = sum(self.last_epoch > corner[0] for corner in self.corners[1:-1])
        start, end = self.corners[phase : phase + 2]
        progress = (self.last_epoch - start[0]) / (end[0] - start[0])
        left = _falling_cosine(progress) if self.anneal_strategy == "cos" else 1 - progress
        _, share, lowered = (last + (first - last) * left for first, last in zip(start, end, strict=True))
        self._lower_momentum(lowered)
        return [group["max_lr"] * share for group in self.optimizer.param_groups]


class _OfSeveral(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")
    _schedulers: Sequence[LRScheduler]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class SequentialLR(_OfSeveral):
    """Each schedule in turn, from its own start, changing at the milestones."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if len(schedulers) != len(milestones) + 1:
            raise ValueError(f"SequentialLR: {len(schedulers)} schedulers need one milestone fewer, not {milestones}")
        self.optimizer, self.last_epoch = optimizer, last_epoch + 1
        self._schedulers, self._milestones = schedulers, list(milestones)
        self._start(schedulers[0])

    def _start(self, scheduler: LRScheduler) -> None:
        self._set([group["initial_lr"] for group in self.optimizer.param_groups])
        scheduler.last_epoch = -1
        scheduler.step()
        self._last_lr = self._current()

    def step(self, epoch: None = None) -> None:
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        self._start(scheduler) if self.last_epoch in self._milestones else scheduler.step()
        self._last_lr = self._current()


class ChainedScheduler(_OfSeveral):
    """All the schedules at every step."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, schedulers
        self._last_lr = self._current()

    def step(self, epoch: None = None) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._current()


class ReduceLROnPlateau(LRScheduler):
    """`step` takes a metric. After more than `patience` epochs without a better one, the rate is cut."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs") or not factor < 1:
            raise ValueError(
                f"ReduceLROnPlateau: mode {mode!r} must be 'min' or 'max', threshold_mode {threshold_mode!r} "
                f"'rel' or 'abs', and factor {factor} below 1"
            )
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = threshold, threshold_mode, cooldown, eps
        self.min_lrs = _for_each_group(optimizer, "min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._current()

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        lrs = self._current()
        if self.num_bad_epochs > self.patience:
            cuts = [max(lr * self.factor, least) for lr, least in zip(lrs, self.min_lrs, strict=True)]
            lrs = [cut if lr - cut > self.eps else lr for lr, cut in zip(lrs, cuts, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(lrs)
