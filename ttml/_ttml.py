"""tt-train's native module, through which its own code and tests reach these packages."""

from ttml import autograd, core, models, modules, ops, optimizers
from ttml.autograd import NamedParameters

__all__ = ["NamedParameters", "autograd", "core", "models", "modules", "ops", "optimizers"]
