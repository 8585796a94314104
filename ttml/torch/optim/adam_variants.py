"""Adam with Nesterov's momentum, with a rectified start, and with the infinity norm."""

import math
from collections.abc import Iterable
from typing import Any

import ttml
from ttml.device.ops import optimizers as kernels
from ttml.optimizers.fused import Numbers
from ttml.torch.optim.fused import _arguments, _Fused
from ttml.torch.optim.optimizer import Closure, Group


class _Blended(_Fused):
    """A step is a blend of the gradient and its mean, over the root of its mean square."""

    kernel = kernels.blended_adam

    def _starting_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0}

    def _blend(self, group: Group, step: int) -> Numbers:
        """The kernel's `of_mean`, `of_grad` and `epsilon`, with the bias correction folded in."""
        raise NotImplementedError

    def _numbers(self, group: Group, step: int) -> Numbers:
        decay = group["weight_decay"]
        decays = (0, 1 - group["lr"] * decay) if group["decoupled_weight_decay"] else (decay, 1)
        return *decays, *group["betas"], *self._blend(group, step)


class NAdam(_Blended):
    """Dozat, 2016. The momentum rises with the steps, and `state["mu_product"]` is its product so far."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _momentum(self, group: Group, step: int) -> Any:
        return group["betas"][0] * (1 - 0.96 ** (step * group["momentum_decay"]) / 2)

    def step(self, closure: Closure | None = None) -> Any:
        with ttml.enable_grad():
            loss = None if closure is None else closure()
        self._products: dict[tuple[int, int], float] = {}  # by group and step
        for group in self.param_groups:
            for state in [self.state[each] for each in group["params"] if each.raw_grad is not None]:
                step = int(state.get("step", 0)) + 1
                product = float(state.get("mu_product", 1)) * self._momentum(group, step)
                state["mu_product"] = self._products[id(group), step] = product
        super().step()
        return loss

    def _blend(self, group: Group, step: int) -> Numbers:
        now, ahead = self._momentum(group, step), self._momentum(group, step + 1)
        product, correction = self._products[id(group), step], math.sqrt(1 - group["betas"][1] ** step)
        lr = group["lr"] * correction
        return lr * ahead / (1 - product * ahead), lr * (1 - now) / (1 - product), group["eps"] * correction


class RAdam(_Blended):
    """Liu et al., 2020. Until the mean square rests on enough steps to be trusted, it is SGD with momentum."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _blend(self, group: Group, step: int) -> Numbers:
        beta1, beta2 = group["betas"]
        lr, filled, longest = group["lr"] / (1 - beta1**step), 1 - beta2**step, 2 / (1 - beta2) - 1
        length = longest - 2 * step * beta2**step / filled  # of the simple average that is like the moving one
        if length <= 5:
            return lr, 0, None
        rectified = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        return lr * math.sqrt(rectified * filled), 0, group["eps"]


class Adamax(_Fused):
    kernel = kernels.adamax

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _starting_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_inf": 0.0}

    def _numbers(self, group: Group, step: int) -> Numbers:
        return group["weight_decay"], *group["betas"], group["lr"] / (1 - group["betas"][0] ** step), group["eps"]
