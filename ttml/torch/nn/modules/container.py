"""Modules that hold other modules, or parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, Self

from ttml import Tensor, modules
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Sequence(Module, modules.ModuleList):
    """Children in order. Replacing or slicing keeps their names, and other changes number them again."""

    def __getitem__(self, index: Any) -> Any:
        found = list(self)[index]
        return ModuleList(found) if isinstance(index, slice) else found

    def __setitem__(self, index: Any, module: Any) -> None:
        if isinstance(index, slice):
            super().__setitem__(index, module)
        else:
            self.add_module(list(self._modules)[index], module)

    def append(self, module: Any) -> Self:  # type: ignore[override]
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:  # type: ignore[override]
        for module in list(modules):
            self.append(module)
        return self


class _Absent(Module):
    """Keeps the place of a None in a ModuleList, since the tree holds only modules."""


class ModuleList(_Sequence):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, _Absent() if module is None and name.isdecimal() else module)

    def _store(self, modules: Iterable[Any]) -> None:
        super()._store(_Absent() if each is None else each for each in modules)

    def __iter__(self) -> Iterator[Any]:
        return iter([None if type(each) is _Absent else each for each in self._modules.values()])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class Sequential(_Sequence):
    """Runs its modules in order, each on the result of the last. One mapping gives them names."""

    def __init__(self, *args: Any) -> None:
        is_named = len(args) == 1 and isinstance(args[0], dict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._modules.items())[index]))
        return super().__getitem__(index)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(Module, modules.ModuleDict):
    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


def _as_parameter(tensor: Tensor) -> Tensor:
    return tensor if isinstance(tensor, Parameter) else Parameter(tensor)


class ParameterList(Module):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._parameters.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return getattr(self, str(range(len(self))[index]))

    def __setitem__(self, index: int, value: Tensor) -> None:
        self.register_parameter(str(range(len(self))[index]), _as_parameter(value))

    def append(self, value: Tensor) -> Self:
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor]) -> Self:
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend


class ParameterDict(Module, MutableMapping[str, Tensor]):
    __eq__ = object.__eq__  # Mapping's equality would make a module unhashable
    __hash__ = object.__hash__

    def __init__(self, parameters: Any = None) -> None:
        is_unordered = type(parameters) is dict  # PyTorch sorts the keys of a plain dict
        self.update(sorted(parameters.items()) if is_unordered else parameters or {})

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __getitem__(self, key: str) -> Tensor:
        return self._tensors[key].tensor

    def __setitem__(self, key: str, value: Tensor) -> None:
        self.register_parameter(key, _as_parameter(value))

    def __delitem__(self, key: str) -> None:
        delattr(self, key)
