"""Importing a package without the subpackages that its `__init__` only names. Each is loaded, whole, at first use."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader
from types import ModuleType
from typing import Any

Hooks = Mapping[str, Callable[[], object] | None]


class _Finder:
    def __init__(self, hooks: Hooks) -> None:
        self.hooks, self.is_lazy = hooks, True

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.hooks else None
        if not (spec and isinstance(spec.loader, SourceFileLoader)):
            return None
        hook = self.hooks[name]

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                if hook:
                    hook()

        loader = Loader(name, spec.loader.path)
        spec.loader = LazyLoader(loader) if self.is_lazy else loader
        return spec


def import_deferring(package: str, hooks: Hooks) -> None:
    """`hooks` has the subpackages' full names, each with anything to call once it is loaded."""
    sys.meta_path.insert(0, finder := _Finder(hooks))
    try:
        module = importlib.import_module(package)
    finally:
        finder.is_lazy = False
        # A lazy package left in place would run a submodule twice, if that were imported first.
        unused = [name for name in hooks if name in sys.modules and type(sys.modules[name]) is not ModuleType]
        for name in unused:
            del sys.modules[name]
    parts = [name.rpartition(".")[2] for name in unused]
    for part in parts:
        delattr(module, part)

    def load(part: str) -> ModuleType | list[str]:
        if part == "__all__":  # `import *` would otherwise miss the parts
            return [name for name in dir(module) if not name.startswith("_")]
        if part not in parts:
            raise AttributeError(f"module {package!r} has no attribute {part!r}")
        return importlib.import_module(f"{package}.{part}")

    vars(module).update(__getattr__=load, __dir__=lambda: sorted({*vars(module), *parts}))
