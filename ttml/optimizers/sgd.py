"""Stochastic gradient descent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ttml.device.numerics.dtypes import DataType
from ttml.device.ops import optimizers as kernels
from ttml.ops.flat import zeros_like
from ttml.optimizers.base import Options
from ttml.optimizers.fused import FusedOptimizer, Numbers, Rule
from ttml.optimizers.state import OptimizerState


@dataclass(frozen=True)
class SGDConfig:
    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    stochastic_rounding: bool | None = None

    @classmethod
    def make(
        cls,
        lr: float,
        momentum: float,
        dampening: float,
        weight_decay: float,
        nesterov: bool,
        *,
        stochastic_rounding: bool | None = None,
    ) -> Self:
        return cls(lr, momentum, dampening, weight_decay, nesterov, stochastic_rounding)


def sgd_numbers(options: Options, step: int) -> Numbers:
    inflow = 1 - options["dampening"] if step > 1 else 1.0
    return options["lr"], options["weight_decay"], options["momentum"], inflow, 1 if options["nesterov"] else None


class SGD(FusedOptimizer):
    """PyTorch's rule: decay is added to the gradient, and a parameter's first step is not dampened."""

    config_type = SGDConfig

    def get_state_dict(self) -> dict[str, Any]:
        """The coefficient is `momentum_factor`, as in tt-train."""
        return _renamed(super().get_state_dict(), "momentum", "momentum_factor")

    def set_state_dict(self, dict: Mapping[str, Any]) -> None:
        """A state without buffers may turn momentum on; they then start at zero."""
        state = _renamed(dict, "momentum_factor", "momentum")
        if "momentum_buffer" not in state and state.get("momentum"):
            trained = ((name, each) for name, each in self._parameters.items() if each.requires_grad)
            state["momentum_buffer"] = {name: zeros_like(each) for name, each in trained}
        super().set_state_dict(state)

    def _state_names(self, options: Options) -> tuple[str, ...]:
        return ("momentum_buffer",) if options["momentum"] else ()

    def _numbers(self, options: Options, step: int) -> Numbers:
        return sgd_numbers(options, step)

    def _rule(self, dtype: DataType, keys: Sequence[str]) -> Rule:
        return kernels.sgd, keys


def _renamed(state: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return OptimizerState({new if key == old else key: value for key, value in state.items()})
