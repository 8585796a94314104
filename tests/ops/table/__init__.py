"""The op table: the `ROWS` of every module in this folder."""

import importlib
import pkgutil

_modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
TABLE = [row for module in _modules for row in getattr(module, "ROWS", ())]
