"""Running a model for its results alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from ttml.autograd import no_grad
from ttml.modules.module_base import ModuleBase


@contextmanager
def evaluating(model: ModuleBase) -> Iterator[None]:
    """No dropout and no graph. Afterwards each module has the run mode that it had."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with no_grad():
            yield
    finally:
        for module in training:
            module.training = True
