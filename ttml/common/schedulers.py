"""Learning-rate schedules. As in PyTorch, making one applies its rate for step 0."""

import copy
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ttml.core.state import check_keys
from ttml.device.runtime import dry
from ttml.optimizers import OptimizerBase


@dry.restored
class LRSchedulerBase:
    """A subclass gives a group's rate as a function of its first rate and the step."""

    saved: ClassVar[tuple[str, ...]] = ()  # the attributes that join the state, without their underscore

    def __init__(self, optimizer: OptimizerBase) -> None:
        self._optimizer = optimizer
        self._base_lrs = optimizer.get_initial_group_lrs()
        self._seek(0)
        optimizer.set_group_lrs(self._last_lrs)

    @property
    def _base_lr(self) -> float:
        return self._base_lrs[0]

    def rate(self, base: float, step: int) -> float:
        raise NotImplementedError

    def _rates(self, step: int) -> list[float]:
        return [self.rate(base, step) for base in self._base_lrs]

    def _seek(self, step: int) -> None:
        self._last_step, self._last_lrs = step, self._rates(step)

    def step(self) -> None:
        self._seek(self._last_step + 1)
        self._optimizer.set_group_lrs(self._last_lrs)

    def get_last_lr(self) -> float:
        return self._last_lrs[0]

    def get_last_lrs(self) -> list[float]:
        return list(self._last_lrs)

    def get_current_lr(self) -> float:
        """The optimizer's rate, whoever set it."""
        return self._optimizer.get_lr()

    def get_state_dict(self) -> dict[str, Any]:
        state = {key: getattr(self, f"_{key}") for key in ("last_step", "base_lr", *self.saved)}
        state |= {"last_lr": self.get_last_lr(), "last_lrs": self.get_last_lrs(), "base_lrs": list(self._base_lrs)}
        return {f"m_{key}": value for key, value in state.items()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, and give the optimizer that step's rates."""
        self._check(state)
        self._restore(state)
        self._optimizer.set_group_lrs(self._last_lrs)

    def _check(self, state: Mapping[str, Any]) -> None:
        op = f"{type(self).__name__}.set_state_dict"
        needed = [f"m_{key}" for key in ("last_step", "last_lrs", "base_lrs", *self.saved)]
        check_keys(op, needed, [key for key in state if key in needed])
        if len(state["m_base_lrs"]) != len(self._base_lrs):
            raise ValueError(f"{op}: the state has {len(state['m_base_lrs'])} groups, not {len(self._base_lrs)}")

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._base_lrs, self._last_lrs = list(state["m_base_lrs"]), list(state["m_last_lrs"])
        vars(self).update({f"_{key}": state[f"m_{key}"] for key in ("last_step", *self.saved)})

    def _positive(self, name: str, steps: int) -> int:
        if steps < 1:
            raise ValueError(f"{type(self).__name__}: {name} is {steps}; it must be 1 or more")
        return steps


class CosineAnnealingScheduler(LRSchedulerBase):
    """Half a cosine down to `eta_min` at step `T_max`, after which it rises again."""

    saved = ("T_max", "eta_min")

    def __init__(self, optimizer: OptimizerBase, T_max: int, eta_min: float = 0.0) -> None:
        self._T_max, self._eta_min = self._positive("T_max", T_max), eta_min
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return self._eta_min + (base - self._eta_min) * (1 + math.cos(math.pi * step / self._T_max)) / 2


class StepScheduler(LRSchedulerBase):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    saved = ("step_size", "gamma")

    def __init__(self, optimizer: OptimizerBase, step_size: int, gamma: float = 0.1) -> None:
        self._step_size, self._gamma = self._positive("step_size", step_size), gamma
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return base * self._gamma ** (step // self._step_size)


def _between(start: float, end: float, step: int, steps: int) -> float:
    return end if step >= steps else start + (end - start) * step / steps


class LinearScheduler(LRSchedulerBase):
    """A factor that goes from `start_factor` to `end_factor` in `total_steps`, and stays there."""

    saved = ("start_factor", "end_factor", "total_steps")

    def __init__(self, optimizer: OptimizerBase, start_factor: float, end_factor: float, total_steps: int) -> None:
        self._start_factor, self._end_factor = start_factor, end_factor
        self._total_steps = self._positive("total_steps", total_steps)
        super().__init__(optimizer)

    def rate(self, base: float, step: int) -> float:
        return base * _between(self._start_factor, self._end_factor, step, self._total_steps)


class LambdaScheduler(LRSchedulerBase):
    """The first rate times `lr_lambda(step)`. The state has a callable object's plain attributes, and no function."""

    def __init__(self, optimizer: OptimizerBase, lr_lambda: Callable[[int], float]) -> None:
        self._lr_lambda = copy.copy(lr_lambda)  # so that an object which counts its calls sees only the steps
        super().__init__(optimizer)
        self._lr_lambda = lr_lambda

    def _rates(self, step: int) -> list[float]:
        factor = float(self._lr_lambda(step))
        return [base * factor for base in self._base_lrs]

    def get_state_dict(self) -> dict[str, Any]:
        attributes = {key: value for key, value in getattr(self._lr_lambda, "__dict__", {}).items() if _is_plain(value)}
        kept = None if inspect.isroutine(self._lr_lambda) else copy.deepcopy(attributes)
        return super().get_state_dict() | {"m_lr_lambda": kept}

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        if attributes := state.get("m_lr_lambda"):
            vars(self._lr_lambda).update(copy.deepcopy(attributes))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, numbers.Real | str | None)


def linear_warmup_lambda(warmup_steps: int) -> Callable[[int], float]:
    """A factor that rises to 1 over `warmup_steps` steps. Step 0 already learns."""
    return lambda step: _between(0.0, 1.0, step + 1, warmup_steps)


class SequentialScheduler(LRSchedulerBase):
    """Runs each scheduler from its own step 0. `milestones` are their durations; after them the rate holds."""

    saved = ("milestones",)

    def __init__(
        self, optimizer: OptimizerBase, schedulers: Sequence[LRSchedulerBase], milestones: Sequence[int]
    ) -> None:
        if not schedulers or len(schedulers) != len(milestones) or min(milestones) < 0:
            raise ValueError(
                f"SequentialScheduler: milestones {list(milestones)} must give a duration for each of the "
                f"{len(schedulers)} schedulers"
            )
        if any(each is None or each._optimizer is not optimizer for each in schedulers):
            raise ValueError("SequentialScheduler: every scheduler must have been made for this optimizer")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def step(self) -> None:
        if self._last_step < sum(self._milestones):
            super().step()

    def _rates(self, step: int) -> list[float]:
        starts = [0, *itertools.accumulate(self._milestones)]
        for scheduler, start, duration in zip(self._schedulers, starts, self._milestones, strict=False):
            if (own_step := min(max(step - start, 0), duration)) != scheduler._last_step:
                scheduler._seek(own_step)
        index = sum(start <= step for start in starts) - 1  # the count of schedulers, once all are spent
        self._current_scheduler_index, self._current_step_in_scheduler = index, step - starts[index]
        return self._schedulers[min(index, len(self._schedulers) - 1)].get_last_lrs()

    def get_state_dict(self) -> dict[str, Any]:
        state = super().get_state_dict()
        state["m_current_scheduler_index"] = self._current_scheduler_index
        state["m_current_step_in_scheduler"] = self._current_step_in_scheduler
        for number, scheduler in enumerate(self._schedulers):
            state |= {f"scheduler_{number}/{key}": value for key, value in scheduler.get_state_dict().items()}
        return state

    def _check(self, state: Mapping[str, Any]) -> None:
        super()._check(state)
        if len(saved := _children(state)) != len(self._schedulers):
            raise ValueError(f"SequentialScheduler: the state has {len(saved)} schedulers, not {len(self._schedulers)}")
        for scheduler, each in zip(self._schedulers, saved, strict=True):
            scheduler._check(each)

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        for scheduler, each in zip(self._schedulers, _children(state), strict=True):
            scheduler._restore(each)
        self._seek(self._last_step)


def _children(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The states that a SequentialScheduler's holds. A checkpoint of format version 1 has them as a list."""
    children: dict[str, dict[str, Any]] = {}
    for key in (key for key in state if "/" in key):
        child, _, rest = key.partition("/")
        children.setdefault(child, {})[rest] = state[key]
    return state.get("m_schedulers") or [children[f"scheduler_{number}"] for number in range(len(children))]


class OptimParamSetter:
    """tt-train's handle on an optimizer's rate."""

    def __init__(self, optim: OptimizerBase) -> None:
        self.optim = optim

    def set_lr(self, lr: float) -> None:
        self.optim.set_lr(float(lr))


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
