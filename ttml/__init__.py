"""ttml: tt-train without the card."""

import importlib
import pkgutil
import sys
from typing import Any

from ttml import autograd as autograd
from ttml import device as device
from ttml import ops as ops
from ttml.autograd import NamedParameters as NamedParameters
from ttml.autograd import Tensor as Tensor
from ttml.autograd import enable_grad as enable_grad
from ttml.autograd import no_grad as no_grad
from ttml.autograd.kernels import kernel as kernel
from ttml.device import DataType as DataType
from ttml.device import Layout as Layout
from ttml.device import numerics as numerics
from ttml.ops.flat import *  # noqa: F403

float32, bfloat16 = DataType.FLOAT32, DataType.BFLOAT16
bfloat8_b, bfloat4_b = DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16 = DataType.INT32, DataType.UINT32, DataType.UINT16
bool = DataType.UINT8

# These names and the subpackages are imported on first use, which keeps `import ttml` quick.
_HOMES = {
    "Mesh": "core.distributed",
    "Sharding": "core.distributed",
    "close_device_mesh": "core.distributed",
    "compare": "comparison",
    "manual_seed": "seeding",
    "maybe_mesh": "core.distributed",
    "mesh": "core.distributed",
    "open_device_mesh": "core.distributed",
    "sync_gradients": "core.distributed",
    "track_dram_footprint": "device.footprint",
}


def _submodules() -> set[str]:
    return {
        found.name for found in pkgutil.iter_modules(sys.modules[__name__].__path__) if not found.name.startswith("_")
    }


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return globals().setdefault(name, getattr(importlib.import_module(f"ttml.{_HOMES[name]}"), name))
    if name in _submodules():
        return importlib.import_module(f"ttml.{name}")
    raise AttributeError(f"module 'ttml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_submodules()})
