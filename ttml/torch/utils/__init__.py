"""`torch.utils`."""

import importlib
from typing import Any

from ttml.torch._names import lacking
from ttml.torch._services import model_zoo as model_zoo
from ttml.torch.utils import data as data


def __getattr__(name: str) -> Any:
    if name in ("checkpoint", "tensorboard"):
        return importlib.import_module(f"{__name__}.{name}")
    return lacking(__name__)(name)
