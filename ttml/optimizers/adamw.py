"""AdamW (Loshchilov and Hutter, 2019), with three ways to keep small bfloat16 updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ttml.device import Kernel, settings
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, DataType
from ttml.device.ops import optimizers as kernels
from ttml.optimizers.base import Options
from ttml.optimizers.fused import FusedOptimizer, Numbers, Rule


@dataclass(frozen=True)
class _AdamOptions:
    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    amsgrad: bool = False


@dataclass(frozen=True)
class AdamWConfig(_AdamOptions):
    """`stochastic_rounding=None` leaves the choice to the numerics: on by default, off under `hardware`."""

    stochastic_rounding: bool | None = None

    @classmethod
    def make(
        cls,
        lr: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        weight_decay: float,
        amsgrad: bool = False,
        stochastic_rounding: bool | None = None,
    ) -> Self:
        return cls(lr, beta1, beta2, epsilon, weight_decay, amsgrad, stochastic_rounding)


@dataclass(frozen=True)
class AdamWCompositeConfig(AdamWConfig):
    kahan_summation: bool = False


@dataclass(frozen=True)
class AdamWFullPrecisionConfig(_AdamOptions):
    @classmethod
    def make(
        cls, lr: float, beta1: float, beta2: float, epsilon: float, weight_decay: float, amsgrad: bool = False
    ) -> Self:
        return cls(lr, beta1, beta2, epsilon, weight_decay, amsgrad)


def adamw_numbers(lr: float, beta1: float, beta2: float, epsilon: float, weight_decay: float, step: int) -> Numbers:
    """What the kernel takes at `step`, with the bias correction folded in."""
    correction = math.sqrt(1 - beta2**step)
    return beta1, beta2, lr * correction / (1 - beta1**step), epsilon * correction, 1 - lr * weight_decay


def _carrying(kernel: Kernel, dtype: DataType, keys: Sequence[str]) -> Rule:
    """For one more state, the last, which carries what a bfloat16 weight cannot hold."""
    is_rounded = dtype is BFLOAT16 and settings.current().numerics != "float64"
    return (kernel, keys) if is_rounded else (kernels.adamw, keys[:-1])


class AdamW(FusedOptimizer):
    """PyTorch's rule, with moments in the parameter's dtype."""

    config_type: ClassVar[type[Any]] = AdamWConfig
    state_keys = ("exp_avg", "exp_avg_sq")

    def _state_names(self, options: Options) -> tuple[str, ...]:
        return (*self.state_keys, "max_exp_avg_sq") if options["amsgrad"] else self.state_keys

    def _numbers(self, options: Options, step: int) -> Numbers:
        betas = options["beta1"], options["beta2"]
        return adamw_numbers(options["lr"], *betas, options["epsilon"], options["weight_decay"], step)

    def _rule(self, dtype: DataType, keys: Sequence[str]) -> Rule:
        return kernels.adamw, keys


class MorehAdamW(AdamW):
    """AdamW under the name of tt-train's older kernel."""


class AdamWComposite(AdamW):
    """With `kahan_summation`, what rounding takes from a weight is kept and added to its next update."""

    config_type = AdamWCompositeConfig

    def _state_names(self, options: Options) -> tuple[str, ...]:
        moments = super()._state_names(options)
        return (*moments, "kahan_compensation") if options["kahan_summation"] else moments

    def _rule(self, dtype: DataType, keys: Sequence[str]) -> Rule:
        return _carrying(kernels.adamw_kahan, dtype, keys) if "kahan_compensation" in keys else (kernels.adamw, keys)


class AdamWFullPrecision(AdamW):
    """Keeps float32 moments, and a float32 master copy of each bfloat16 weight."""

    config_type = AdamWFullPrecisionConfig

    def _state_names(self, options: Options) -> tuple[str, ...]:
        return (*super()._state_names(options), "master_weights")

    def _state_dtype(self, dtype: DataType) -> DataType:
        return FLOAT32

    def _rule(self, dtype: DataType, keys: Sequence[str]) -> Rule:
        return _carrying(kernels.adamw_master, dtype, keys)
