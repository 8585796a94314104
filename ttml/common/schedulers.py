"""Learning-rate schedules. As in PyTorch, making one applies its rate for step 0."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ttml.core.state import check_keys
from ttml.device.runtime import dry
from ttml.optimizers import OptimizerBase


@dry.restored
class LRSchedulerBase:
    """A subclass gives a group's rate as a function of its first rate and the step."""

    saved: ClassVar[tuple[str, ...]] = ()  # the attributes that join the state

    def __init__(self, optimizer: OptimizerBase) -> None:
        self.optimizer = optimizer
        self.base_lrs = optimizer.get_initial_group_lrs()
        self._move_to(0)

    def rate(self, base: float, step: int) -> float:
        raise NotImplementedError

    def _move_to(self, step: int) -> None:
        rates = [self.rate(base, step) for base in self.base_lrs]
        self.optimizer.set_group_lrs(rates)
        self.last_step, self.last_lrs = step, rates

    def step(self) -> None:
        self._move_to(self.last_step + 1)

    def get_last_lr(self) -> float:
        return self.last_lrs[0]

    def get_last_lrs(self) -> list[float]:
        return list(self.last_lrs)

    def get_current_lr(self) -> float:
        """The optimizer's rate, whoever set it."""
        return self.optimizer.get_lr()

    def get_state_dict(self) -> dict[str, Any]:
        state = {"last_step": self.last_step, "last_lr": self.last_lrs[0], "last_lrs": list(self.last_lrs)}
        state |= {"base_lr": self.base_lrs[0], "base_lrs": list(self.base_lrs)}
        return {f"m_{key}": value for key, value in (state | {key: getattr(self, key) for key in self.saved}).items()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, and give the optimizer that step's rates."""
        self._check(state)
        self._restore(state)
        self._move_to(state["m_last_step"])

    def _check(self, state: Mapping[str, Any]) -> None:
        op = f"{type(self).__name__}.set_state_dict"
        check_keys(op, self.get_state_dict(), state)
        if len(state["m_base_lrs"]) != len(self.base_lrs):
            raise ValueError(f"{op}: the state has {len(state['m_base_lrs'])} groups, not {len(self.base_lrs)}")

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.base_lrs = list(state["m_base_lrs"])
        vars(self).update({key: state[f"m_{key}"] for key in self.saved})

    def _positive(self, name: str, steps: int) -> int:
        if steps < 1:
            raise ValueError(f"{type(self).__name__}: {name} is {steps}; it must be 1 or more")
        return steps


class CosineAnnealingScheduler(LRSchedulerBase):
    """Half a cosine down to `eta_min` at step `T_max`, after which it rises again."""

    saved = ("T_max", "eta_min")

    def __init__(self, optimizer: OptimizerBase, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = self._positive("T_max", T_max), eta_min
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return self.eta_min + (base - self.eta_min) * (1 + math.cos(math.pi * step / self.T_max)) / 2


class StepScheduler(LRSchedulerBase):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    saved = ("step_size", "gamma")

    def __init__(self, optimizer: OptimizerBase, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = self._positive("step_size", step_size), gamma
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return base * self.gamma ** (step // self.step_size)


def _between(start: float, end: float, step: int, steps: int) -> float:
    return end if step >= steps else start + (end - start) * step / steps


class LinearScheduler(LRSchedulerBase):
    """A factor that goes from `start_factor` to `end_factor` in `total_steps`, and stays there."""

    saved = ("start_factor", "end_factor", "total_steps")

    def __init__(self, optimizer: OptimizerBase, start_factor: float, end_factor: float, total_steps: int) -> None:
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_steps = self._positive("total_steps", total_steps)
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return base * _between(self.start_factor, self.end_factor, step, self.total_steps)


class LambdaScheduler(LRSchedulerBase):
    """The first rate times `lr_lambda(step)`. The function is not part of the state."""

    def __init__(self, optimizer: OptimizerBase, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return base * float(self.lr_lambda(step))


def linear_warmup_lambda(warmup_steps: int) -> Callable[[int], float]:
    """A factor that rises to 1 over `warmup_steps` steps. Step 0 already learns."""
    return lambda step: _between(0.0, 1.0, step + 1, warmup_steps)


class SequentialScheduler(LRSchedulerBase):
    """Runs each scheduler from its own step 0. `milestones` are their durations; the last one then carries on."""

    saved = ("milestones",)

    def __init__(
        self, optimizer: OptimizerBase, schedulers: Sequence[LRSchedulerBase], milestones: Sequence[int]
    ) -> None:
        if not schedulers or len(schedulers) != len(milestones) or min(milestones) < 0:
            raise ValueError(
                f"SequentialScheduler: milestones {list(milestones)} must give a duration for each of the "
                f"{len(schedulers)} schedulers"
            )
        if any(each.optimizer is not optimizer for each in schedulers):
            raise ValueError("SequentialScheduler: every scheduler must have been made for this optimizer")
        self.schedulers, self.milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        starts = [0, *itertools.accumulate(self.milestones[:-1])]
        running = sum(start <= step for start in starts) - 1
        return self.schedulers[running].rate(base, step - starts[running])

    def get_state_dict(self) -> dict[str, Any]:
        return super().get_state_dict() | {"m_schedulers": [each.get_state_dict() for each in self.schedulers]}

    def _check(self, state: Mapping[str, Any]) -> None:
        super()._check(state)
        if len(saved := state["m_schedulers"]) != len(self.schedulers):
            raise ValueError(f"SequentialScheduler: the state has {len(saved)} schedulers, not {len(self.schedulers)}")
        for scheduler, each in zip(self.schedulers, saved, strict=True):
            scheduler._check(each)

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        for scheduler, each in zip(self.schedulers, state["m_schedulers"], strict=True):
            scheduler._restore(each)


class SpeedrunScheduler:
    """Stateless: the rate rises from 0, holds, and falls to `min_lr` at `total_steps`, all in straight lines."""

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg

    def lr_at(self, step: int) -> float:
        cfg = self.cfg
        falls_from = cfg.warmup_steps + cfg.hold_steps
        if step <= falls_from:
            return _between(0.0, cfg.max_lr, step, cfg.warmup_steps)
        return _between(cfg.max_lr, cfg.min_lr, step - falls_from, cfg.total_steps - falls_from)

    def beta1_at(self, step: int) -> float | None:
        """None where the config asks for no warm-up of `beta1`."""
        cfg = self.cfg
        if cfg.beta1_start is None or cfg.beta1_end is None or cfg.beta1_warmup_steps <= 0:
            return None
        return _between(cfg.beta1_start, cfg.beta1_end, step, cfg.beta1_warmup_steps)
