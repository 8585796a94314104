"""Every module and function of `ttml.torch` that is compared with PyTorch, a file for each family."""

import importlib
import pkgutil

FAMILIES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
LAYERS = [row for family in FAMILIES for row in getattr(family, "LAYERS", ())]
CALLS = [row for family in FAMILIES for row in getattr(family, "CALLS", ())]
