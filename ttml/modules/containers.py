"""Modules that only hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from ttml.modules.module_base import AbstractModuleBase, ModuleBase, checked_module


class ModuleList(AbstractModuleBase, MutableSequence[Any]):
    """A list whose items are children, named by position."""

    def __init__(self, modules: Iterable[ModuleBase] | None = None) -> None:
        self._store(() if modules is None else modules)

    def _store(self, modules: Iterable[ModuleBase]) -> None:
        self._modules = {str(n): checked_module("ModuleList", module) for n, module in enumerate(modules)}

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: Any) -> Any:
        found = list(self)[index]
        return ModuleList(found) if isinstance(index, slice) else found

    def __setitem__(self, index: Any, module: Any) -> None:
        modules = list(self)
        modules[index] = module
        self._store(modules)

    def __delitem__(self, index: Any) -> None:
        modules = list(self)
        del modules[index]
        self._store(modules)

    def insert(self, index: int, module: ModuleBase) -> None:
        self[index:index] = [module]

    def append(self, module: ModuleBase) -> None:
        self.register_module(module, str(len(self)))


class ModuleDict(AbstractModuleBase, MutableMapping[str, Any]):
    """A dictionary whose values are children, named by key."""

    __eq__ = object.__eq__  # a module, not a value: Mapping's equality would make it unhashable
    __hash__ = object.__hash__

    def __init__(self, modules: Mapping[str, ModuleBase] | Iterable[tuple[str, ModuleBase]] | None = None) -> None:
        self.update(modules or {})

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: ModuleBase) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ModuleDict: key {key!r} becomes part of parameter names, so it must be a string")
        self._modules[key] = checked_module("ModuleDict", module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]
