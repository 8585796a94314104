"""PyTorch's names on ttml's tensors, as `jax.numpy` is NumPy's. It needs no PyTorch; see docs/pytorch.md.

Every function of the flat face, `ttml.NAME`, is here under the same name.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

import importlib.util
import math as _math
from typing import Any as _Any

import ttml as _ttml
from ttml import DataType as dtype
from ttml import Tensor
from ttml.device import Shape as Size
from ttml.torch import (
    _arranging,
    _creation,
    _devices,
    _dtypes,
    _functions,
    _methods,
    amp,
    autograd,
    linalg,
    random,
    sparse,
)
from ttml.torch._adapting import adapted as _adapted
from ttml.torch._adapting import flat_functions as _flat_functions
from ttml.torch._devices import accelerator, backends, cuda, device, mps, xpu
from ttml.torch._dtypes import finfo, get_default_dtype, iinfo, set_default_dtype
from ttml.torch._names import lacking as _lacking
from ttml.torch._services import __version__, compiler, distributed, hub, jit, multiprocessing, onnx, version
from ttml.torch.amp import GradScaler, autocast, cpu, is_autocast_enabled
from ttml.torch.autograd import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ttml.torch.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

float32 = float = _ttml.float32
int64 = long = int32 = int = _ttml.int32
bfloat16, uint8, uint16, uint32, bool = _ttml.bfloat16, _ttml.uint8, _ttml.uint16, _ttml.uint32, _ttml.bool
float16 = half = _dtypes.FLOAT16
int8, int16, short = _dtypes.INT8, _dtypes.INT16, _dtypes.INT16
e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

# How memory is laid out is the engine's business, so these select nothing.
strided = contiguous_format = preserve_format = channels_last = None

_own = {name: getattr(home, name) for home in (_arranging, _creation, _functions) for name in home.__all__}
_own |= {"sparse_coo_tensor": sparse.sparse_coo_tensor, "spmm": sparse.mm}
globals().update({name: _adapted(function) for name, function in (_flat_functions() | _own).items()})
globals().update({name: globals()[meaning] for name, meaning in _functions.SYNONYMS.items()}, **_creation.TENSOR_TYPES)
_methods.install()
globals().update({name: getattr(Tensor, name) for name in dir(Tensor) if name[-1] == "_" and name[:-1] in globals()})

set_default_device = _devices.check_device
set_float32_matmul_precision = use_deterministic_algorithms = set_printoptions = set_flush_denormal = _devices.nothing
set_num_threads = set_num_interop_threads = _devices.nothing  # TTML_NUM_THREADS decides


def set_default_tensor_type(t: _Any) -> None:
    set_default_dtype(_ttml.zeros(()).type(t).dtype)  # type: ignore[attr-defined]


def _assert(condition: _Any, message: str) -> None:
    assert condition, message


def get_num_threads() -> _Any:
    return _ttml.device.settings.thread_count()


def get_default_device() -> device:
    return _devices.CPU


def compile(model: _Any = None, **options: _Any) -> _Any:
    """`ttml.compile`, also as a decorator with options, of which only `disable` matters."""
    if model is None:
        return lambda function: compile(function, **options)
    return model if options.get("disable") else _ttml.compile(model)


_HOMES = {"save": "serialization", "load": "serialization"}


def __getattr__(name: str) -> _Any:
    """The subpackages are imported on first use."""
    if name in ("float64", "double"):
        return _dtypes.float64()
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    return _lacking(__name__)(name)
