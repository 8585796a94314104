"""tt-train's native module, through which its own code and tests reach these packages."""

import sys

from ttml import autograd, core, models, modules, ops, optimizers
from ttml.autograd import NamedParameters

__all__ = ["NamedParameters", "autograd", "core", "models", "modules", "ops", "optimizers"]

# So that `from ttml._ttml.modules import ...` finds the package itself, and does not load a second copy.
__path__: list[str] = []
for _name, _module in list(sys.modules.items()):
    if _name.startswith("ttml.") and _name.split(".")[1] in __all__:
        sys.modules[_name.replace("ttml", __name__, 1)] = _module
