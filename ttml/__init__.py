"""ttml: tt-train without the card."""

import importlib
import pkgutil
import sys
from typing import Any

from ttml import autograd as autograd
from ttml import device as device
from ttml import ops as ops
from ttml import parallel as parallel
from ttml.autograd import NamedParameters as NamedParameters
from ttml.autograd import Tensor as Tensor
from ttml.autograd import enable_grad as enable_grad
from ttml.autograd import no_grad as no_grad
from ttml.autograd.kernels import kernel as kernel
from ttml.device import DataType as DataType
from ttml.device import Layout as Layout
from ttml.device.settings import numerics as numerics
from ttml.ops.flat import *  # noqa: F403

float32, bfloat16 = DataType.FLOAT32, DataType.BFLOAT16
bfloat8_b, bfloat4_b = DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16 = DataType.INT32, DataType.UINT32, DataType.UINT16
uint8, bool = DataType.UINT8, DataType.BOOL
float, long = float32, int32  # as `x.float()` and `x.long()` give

_ABSENT_DTYPES = {
    **dict.fromkeys(("int8", "int16", "int64"), "use ttml.int32"),
    **dict.fromkeys(("float16", "half"), "use ttml.bfloat16"),
    **dict.fromkeys(("float64", "double"), 'use ttml.float32, inside `with ttml.numerics("float64"):` for precision'),
}

# These names and the subpackages are imported on first use, which keeps `import ttml` quick.
_HOMES = {
    "Mesh": "core.distributed",
    "Sharding": "core.distributed",
    "close_device_mesh": "core.distributed",
    "compare": "comparison",
    "compile": "compiler",
    "is_lazy_init_enabled": "lazy",
    "lazy_init": "lazy",
    "materialize_module": "lazy",
    "manual_seed": "seeding",
    "maybe_mesh": "core.distributed",
    "mesh": "core.distributed",
    "open_device_mesh": "core.distributed",
    "sync_gradients": "core.distributed",
    "track_dram_footprint": "device.profiler.footprint",
}


def _submodules() -> set[str]:
    return {found.name for found in pkgutil.iter_modules(sys.modules[__name__].__path__)} - {"__main__"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return globals().setdefault(name, getattr(importlib.import_module(f"ttml.{_HOMES[name]}"), name))
    if name in _submodules():
        return importlib.import_module(f"ttml.{name}")
    advice = f"; {_ABSENT_DTYPES[name]}" if name in _ABSENT_DTYPES else ""
    raise AttributeError(f"module 'ttml' has no attribute {name!r}{advice}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_submodules()} - {"__dir__", "__getattr__"})
