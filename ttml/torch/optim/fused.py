"""The optimizers whose update is one of ttml's fused kernels. `foreach`, `fused` and `capturable` change nothing."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

import ttml
from ttml import DataType, Tensor
from ttml.core.state import check_trainable
from ttml.device import Kernel
from ttml.device.card import scopes
from ttml.device.ops import optimizers as kernels
from ttml.device.runtime import foreach
from ttml.device.runtime.kernel import ELEMENT
from ttml.optimizers.adamw import adamw_numbers
from ttml.optimizers.fused import Numbers, noise_seed, rounds_stochastically, update_together, with_rounding, with_views
from ttml.optimizers.sgd import sgd_numbers
from ttml.torch._names import require_defaults
from ttml.torch.optim.optimizer import Closure, Group, Optimizer

_NOT_NEGATIVE = ("lr", "eps", "momentum", "weight_decay", "alpha", "rho", "lr_decay", "initial_accumulator_value")


class _Fused(Optimizer):
    """A subclass names its kernel and its state, and works out the numbers of a step.

    `state["step"]` is a Python number, since a tensor would cost a program for each parameter.
    """

    kernel: ClassVar[Kernel]

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        require_defaults(type(self).__name__, differentiable=defaults["differentiable"])
        for name in _NOT_NEGATIVE:
            if not defaults.get(name, 0) >= 0:
                raise ValueError(f"{type(self).__name__}: {name} is {defaults[name]}; give 0 or more")
        if not all(0 <= each < 1 for each in defaults.get("betas", ())):
            raise ValueError(f"{type(self).__name__}: betas are {defaults['betas']}; each must be from 0 to below 1")
        super().__init__(params, defaults)

    def _kernel(self, group: Group) -> Kernel:
        return type(self).kernel

    def _starting_state(self, group: Group) -> dict[str, float]:
        """The state that the kernel takes, in its order, and the value that each starts from."""
        raise NotImplementedError

    def _numbers(self, group: Group, step: int) -> Numbers:
        raise NotImplementedError

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else ttml.enable_grad()(closure)()
        for number, group in enumerate(self.param_groups):
            done = self._step_together(group, number) if foreach.is_allowed() else set()
            if len(done) < len(group["params"]):
                with scopes.named("optimizer"):
                    self._step_each(group, number, done)
        return loss

    def _floats(self, group: Group, step: int) -> Numbers:
        return tuple([each if each is None else float(each) for each in self._numbers(group, step)])

    def _step_together(self, group: Group, group_number: int) -> set[int]:
        """Update in place, with one launch for all that share a dtype and a step count. Returns their positions."""
        parameters, keys, state_of = group["params"], self._starting_state(group).keys(), self.state.get
        alike: defaultdict[tuple[int, DataType], list[tuple[int, Any]]] = defaultdict(list)
        for position, parameter in enumerate(parameters):
            if parameter.raw_grad is not None and (state := state_of(parameter)) and state.keys() >= keys:
                alike[int(state.get("step", 0)) + 1, parameter.value.spec.dtype].append((position, state))
        done = set()
        for (step, dtype), some in alike.items():
            rounding: Any = None, None
            if rounds_stochastically(dtype, None):
                seed = noise_seed(step) ^ group_number << 20
                rounding = ELEMENT, [seed ^ position for position, _ in some]
            _held = with_views([state[key] for _, state in some for key in keys])
            for number in update_together(
                self._kernel(group),
                [parameters[position] for position, _ in some],
                (-1.0 if group["maximize"] else None, *rounding),
                self._floats(group, step),
                [[state[key].value for _, state in some] for key in keys],
                dtype,
            ):
                position, state = some[number]
                state["step"] = step
                done.add(position)
        return done

    def _step_each(self, group: Group, group_number: int, done: set[int]) -> None:
        update, starts = self._kernel(group).several, self._starting_state(group)
        scale = -1.0 if group["maximize"] else None
        numbers: dict[int, Numbers] = {}
        for position, parameter in enumerate(group["params"]):
            if position in done or (grad := parameter.raw_grad) is None:
                continue
            state, weight = self.state[parameter], parameter.value
            if not state.keys() >= starts.keys():
                check_trainable(f"{type(self).__name__}: a parameter", parameter.dtype)
                state |= {key: ttml.full_like(parameter, start) for key, start in starts.items() if key not in state}
            step = state["step"] = int(state.get("step", 0)) + 1
            if step not in numbers:
                numbers[step] = self._floats(group, step)
            extras: Any = scale, None, None
            if (dtype := weight.spec.dtype) is ttml.bfloat16:
                weight, extras = with_rounding(weight, scale, noise_seed(step) ^ group_number << 20 ^ position, None)
            held = [state[key].value for key in starts]
            weight, *values = update(weight, grad, *extras, *numbers[step], *held, dtype=dtype)
            parameter.set_value(weight)
            for key, value in zip(starts, values, strict=True):
                state[key].set_value(value)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot, which later steps leave as it is."""
        saved = super().state_dict()
        for state in saved["state"].values():
            state |= {key: Tensor(each.value) for key, each in state.items() if isinstance(each, Tensor)}
            if "step" in state:
                state["step"] = ttml.tensor(int(state["step"]))
        return saved


class SGD(_Fused):
    kernel = kernels.sgd

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: nesterov needs a momentum above 0, and no dampening")
        super().__init__(**_arguments(locals()))

    def _starting_state(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0.0} if group["momentum"] else {}

    def _numbers(self, group: Group, step: int) -> Numbers:
        return sgd_numbers(group, step)


class Adam(_Fused):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _kernel(self, group: Group) -> Kernel:
        return kernels.adamw if group["decoupled_weight_decay"] else kernels.adam

    def _starting_state(self, group: Group) -> dict[str, float]:
        return dict.fromkeys(("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2], 0.0)

    def _numbers(self, group: Group, step: int) -> Numbers:
        (beta1, beta2), lr, eps, decay = group["betas"], float(group["lr"]), group["eps"], group["weight_decay"]
        if group["decoupled_weight_decay"]:
            return adamw_numbers(lr, beta1, beta2, eps, decay, step)
        return decay, *adamw_numbers(lr, beta1, beta2, eps, 0, step)


class AdamW(Adam):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**_arguments(locals()), decoupled_weight_decay=True)


class RMSprop(_Fused):
    kernel = kernels.rmsprop

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _starting_state(self, group: Group) -> dict[str, float]:
        wanted = {"square_avg": True, "grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        return {key: 0.0 for key, is_wanted in wanted.items() if is_wanted}

    def _numbers(self, group: Group, step: int) -> Numbers:
        switches = group["momentum"] or None, group["centered"] or None
        return group["lr"], group["weight_decay"], 1 - group["alpha"], group["eps"], *switches


class Adagrad(_Fused):
    kernel = kernels.adagrad

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _starting_state(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _numbers(self, group: Group, step: int) -> Numbers:
        return group["lr"] / (1 + (step - 1) * group["lr_decay"]), group["weight_decay"], group["eps"]


class Adadelta(_Fused):
    kernel = kernels.adadelta

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _starting_state(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    def _numbers(self, group: Group, step: int) -> Numbers:
        return group["lr"], group["weight_decay"], 1 - group["rho"], group["eps"]


def _arguments(local_names: dict[str, Any]) -> dict[str, Any]:
    """The arguments of an `__init__`, from its `locals()`: the parameters, and every option of a group."""
    return {name: value for name, value in local_names.items() if name not in ("self", "__class__")}
