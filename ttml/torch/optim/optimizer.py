"""The base of every optimizer, users' own included: parameter groups, and state by parameter."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ttml
from ttml import Tensor
from ttml.device.runtime import dry
from ttml.torch._names import lacking
from ttml.torch.nn.modules.module import clear_gradients

__getattr__ = lacking(__name__)

Group = dict[str, Any]
Closure = Callable[[], Any]

required = object()
"""As a default, it makes each group give that option."""


@dry.restored
class Optimizer:
    """Derive from this, pass the default options to `__init__`, and write `step`."""

    def __init__(self, params: Iterable[Any], defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: params is one Tensor; give a list of Tensors, or of groups")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups = list(params)
        if not groups:
            raise ValueError(f"{type(self).__name__}: the list of parameters is empty; is a layer in a plain list?")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _all_parameters(self) -> Iterator[Tensor]:
        return (each for group in self.param_groups for each in group["params"])

    def add_param_group(self, param_group: Group) -> None:
        owner, given = type(self).__name__, param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{owner}: a set of parameters has no lasting order; give a list")
        params = [given] if isinstance(given, Tensor) else list(given)
        if params and isinstance(params[0], tuple):
            param_group["param_names"], params = [name for name, _ in params], [each for _, each in params]
        for each in params:
            if not isinstance(each, Tensor):
                kind = f"{type(each).__module__}.{type(each).__name__}"
                raise TypeError(f"{owner}: a parameter is a {kind}; ttml trains only models made of its own layers")
            if not each.is_leaf:
                raise ValueError(f"{owner}: a parameter is the result of an op; give leaf tensors")
        if not set(self._all_parameters()).isdisjoint(params):
            raise ValueError(f"{owner}: some parameters are in more than one group")
        param_group["params"] = params
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"{owner}: a parameter group lacks the option {name}")
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Closure | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step(); define it")

    def state_dict(self) -> dict[str, Any]:
        """The groups and the state, with each parameter replaced by its position."""
        numbers = {each: number for number, each in enumerate(self._all_parameters())}
        return {
            "state": {numbers.get(key, key): copy.copy(state) for key, state in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[each] for each in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if saved != own:
            raise ValueError(f"load_state_dict: the state has groups of {saved} parameters, but here they have {own}")
        numbers = (number for group in groups for number in group["params"])
        parameters = dict(zip(numbers, self._all_parameters(), strict=True))
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, values in copy.deepcopy(state_dict["state"]).items():
            state[parameters.get(key, key)] = _like(parameters[key], values) if key in parameters else values
        for group, old in zip(groups, self.param_groups, strict=True):
            group["params"] = old["params"]
        self.__setstate__({"state": state, "param_groups": groups})

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [f"Parameter Group {number}", *(f"    {k}: {group[k]}" for k in sorted(group) if k != "params")]
        return "\n".join([*lines, ")"])


def _like(parameter: Tensor, state: dict[str, Any]) -> dict[str, Any]:
    """A parameter's loaded state, in its dtype."""
    return {
        key: ttml.to(each, parameter.dtype)
        if isinstance(each, Tensor) and each.is_floating_point() and key != "step"
        else each
        for key, each in state.items()
    }
