"""What every optimizer offers: parameter groups, learning rates and clipping."""

import difflib
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ttml.autograd import NamedParameters, Tensor
from ttml.core.clipping import clip_grad_norm
from ttml.core.state import by_name
from ttml.device.runtime import dry

Options = dict[str, Any]
ParamGroups = Sequence[Mapping[str, Any]]

SWITCHES = ("amsgrad", "kahan_summation", "nesterov", "stochastic_rounding")
UPPER_BOUNDS = {"beta1": 1, "beta2": 1}


def checked_options(owner: str, defaults: Options, changes: Mapping[str, Any]) -> Options:
    """`defaults` with `changes`, which must be among them. Numbers are held as float32, as tt-train holds them."""
    options = dict(defaults)
    for key, value in changes.items():
        if key not in defaults:
            nearest = difflib.get_close_matches(str(key), defaults, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(defaults)}"
            raise ValueError(f"{owner}: there is no option {key!r}; {hint}")
        options[key] = _checked_value(owner, key, value)
    return options


def _checked_value(owner: str, key: str, value: Any) -> Any:
    if key in SWITCHES:
        if value not in (True, False) and (key, value) != ("stochastic_rounding", None):
            raise TypeError(f"{owner}: {key} is {value!r}; give True or False")
        return None if value is None else bool(value)
    if not isinstance(value, numbers.Integral if key == "ns_steps" else numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{owner}: {key} is {value!r}; give a {'whole ' * (key == 'ns_steps')}number")
    held, bound = float(np.float32(value)), UPPER_BOUNDS.get(key, math.inf)
    if not 0 <= held < bound:
        raise ValueError(f"{owner}: {key} is {value}; it must be at least 0 and below {bound}")
    return int(held) if key == "ns_steps" else held


@dry.restored
class OptimizerBase:
    """Derive from this and write `step`. Group 0 has the defaults, and every parameter that no other group names."""

    def __init__(
        self, parameters: Mapping[str, Tensor], defaults: Options | None = None, param_groups: ParamGroups = ()
    ) -> None:
        if not isinstance(parameters := by_name(parameters), Mapping):
            raise TypeError(f"optimizer: got a {type(parameters).__name__}; give a map such as model.parameters()")
        if (module := getattr(parameters, "module", None)) is not None:
            module.check_registered()
        first_names: dict[int, str] = {}
        aliases = {name: first_names.setdefault(id(each.tensor), name) for name, each in parameters.items()}
        self._parameters = NamedParameters({name: parameters[name].tensor for name in first_names.values()})
        self._defaults = self._checked(defaults or {"lr": 0.0}, defaults or {})
        self._options = [dict(self._defaults)]
        self._group_of = dict.fromkeys(self._parameters, 0)
        for group in param_groups:
            self._add_group(dict(group), aliases)
        self._starting_lrs = self.get_group_options("lr")
        self._initial_lrs: list[float] | None = None

    def _checked(self, options: Options, changes: Mapping[str, Any]) -> Options:
        return checked_options(type(self).__name__, options, changes)

    def _add_group(self, group: Options, aliases: Mapping[str, str]) -> None:
        names, number = group.pop("params", None), len(self._options)
        if names is None or isinstance(names, str):
            raise ValueError(f"{type(self).__name__}: a group's 'params' is {names!r}; give a list of parameter names")
        for name in names:
            if name not in aliases:
                nearest = difflib.get_close_matches(str(name), aliases, 1, cutoff=0)
                raise ValueError(
                    f"{type(self).__name__}: a group names {name!r}, but the nearest parameter is {nearest}"
                )
            if self._group_of[aliases[name]] not in (0, number):
                raise ValueError(f"{type(self).__name__}: {name} is in two groups; keep it in one")
            self._group_of[aliases[name]] = number
        self._options.append(self._checked(self._defaults, group))

    def get_name(self) -> str:
        return type(self).__name__

    def zero_grad(self) -> None:
        """Remove the gradients."""
        for tensor in self._parameters.values():
            tensor.raw_grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        raise NotImplementedError(f"{type(self).__name__} has no step(); define it")

    def clip_and_step(self, max_norm: float) -> Tensor:
        """Step with the gradients clipped to a 2-norm of `max_norm`, and return the norm that they had."""
        norm = clip_grad_norm(self._parameters, max_norm)
        self.step()
        return norm

    def get_state_dict(self) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} has no get_state_dict(); define it to save checkpoints")

    def set_state_dict(self, dict: Mapping[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no set_state_dict(); define it to load checkpoints")

    def get_defaults(self) -> Options:
        return dict(self._defaults)

    def get_param_groups(self) -> list[Options]:
        """A copy of each group's options, with its parameters' names under `params`."""
        return [
            {"params": [name for name, group in self._group_of.items() if group == number], **options}
            for number, options in enumerate(self._options)
        ]

    def get_group_options(self, key: str) -> list[Any]:
        if key not in self._defaults:
            self._checked(self._defaults, {key: None})
        return [options[key] for options in self._options]

    def set_group_options(self, key: str, values: Sequence[Any]) -> None:
        if len(values) != len(self._options):
            raise ValueError(f"{self.get_name()}: {len(values)} values of {key} for {len(self._options)} groups")
        self._options = [self._checked(old, {key: new}) for old, new in zip(self._options, values, strict=True)]

    def set_param_group_option(self, group_idx: int, key: str, value: Any) -> None:
        if not 0 <= group_idx < len(self._options):
            raise IndexError(f"{self.get_name()}: there is no group {group_idx}; use 0 to {len(self._options) - 1}")
        self._options[group_idx] = self._checked(self._options[group_idx], {key: value})

    def get_lr(self) -> float:
        """The default group's learning rate."""
        return float(self._options[0]["lr"])

    def set_lr(self, lr: float) -> None:
        """Set the default group's learning rate, and keep the others in the proportion that they started with."""
        starts = self._starting_lrs
        self.set_group_options("lr", [lr * (start / starts[0]) if starts[0] else start or lr for start in starts])

    def get_group_lrs(self) -> list[float]:
        return [self.get_lr(), *self.get_group_options("lr")[1:]]  # a subclass may keep its own rate

    def set_group_lrs(self, lrs: Sequence[float]) -> None:
        if len(lrs) == len(self._options) == 1:
            self.set_lr(lrs[0])
        else:
            self.set_group_options("lr", lrs)

    def get_initial_group_lrs(self) -> list[float]:
        """The rates that schedulers scale: those in force when they were first asked for."""
        if self._initial_lrs is None:
            self._initial_lrs = self.get_group_lrs()
        return list(self._initial_lrs)

    def get_initial_lr(self) -> float:
        return self.get_initial_group_lrs()[0]

    def print_stats(self) -> None:
        for name, tensor in self._parameters.items():
            print(f"{name}: shape {list(tensor.shape)}, {tensor.dtype.name}, group {self._group_of[name]}")
        print(f"{self.get_name()}: {sum(tensor.value.spec.size for tensor in self._parameters.values()):,} parameters")
