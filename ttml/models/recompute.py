"""Running a block without keeping its activations."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, Self

from ttml.autograd import AutoContext, Tensor
from ttml.autograd.recompute import recomputed
from ttml.modules import ModuleBase


class ConfigEnum(Enum):
    """A choice that tt-train's YAML files spell in snake case."""

    @classmethod
    def from_string(cls, name: str) -> Self:
        members = {re.sub("(?<=.)([A-Z])", r"_\1", member.name).lower(): member for member in cls}
        if name not in members:  # tt-train's type of error
            raise RuntimeError(f"{cls.__name__}: {name!r} is unknown; use {' or '.join(members)}")
        return members[name]


class RunnerType(ConfigEnum):
    Default = 0
    MemoryEfficient = 1


class _Conditions:
    """What a call depends on besides its arguments and its seeds: a module's weights and run modes."""

    def __init__(self, tensors: Sequence[Tensor], modules: Sequence[ModuleBase]) -> None:
        self.tensors, self.modules = tensors, modules
        self.values = [tensor.value for tensor in tensors]
        self.modes = [module.training for module in modules]

    def _apply(self) -> None:
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.value = value
        for module, training in zip(self.modules, self.modes, strict=True):
            vars(module)["training"] = training

    @contextmanager
    def again(self) -> Iterator[None]:
        present = _Conditions(self.tensors, self.modules)
        self._apply()
        try:
            yield
        finally:
            present._apply()


def memory_efficient_runner(
    forward_impl: Callable[..., Tensor], input: Tensor, mask: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    """`forward_impl(input, mask, ...)`, which keeps only `input` and runs again in backward, with the same dropout."""

    if not AutoContext.get_instance().recording:
        return forward_impl(input, mask, *args, **kwargs)
    module = forward_impl if isinstance(forward_impl, ModuleBase) else ModuleBase()
    conditions = _Conditions(list(module.state_dict().values()), list(module.modules()))
    result: Tensor = recomputed(forward_impl, (input, mask, *args), kwargs, conditions.again)
    return result
