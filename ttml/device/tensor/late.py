"""Both kinds of tensor have methods that call ops, and the ops import the tensors."""

import functools
import importlib
from types import ModuleType


class LatePackage:
    """Stands for a package, whose modules it imports on first use."""

    def __init__(self, package: str) -> None:
        self._package = package

    @functools.cache  # noqa: B019 (an instance lives as long as the module that holds it)
    def __getattr__(self, module: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{module}")
