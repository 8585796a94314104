"""torchvision's models on ttml. The real PyTorch builds one, with its weights, and it is then copied layer by layer.

torchvision's own classes are rebuilt from their code, with ttml.torch in place of each name that meant PyTorch.
"""

import functools
import importlib
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

from ttml import Tensor
from ttml.torch import nn
from ttml.torch._creation import is_foreign, tensor


def _is_torchs(module_name: str) -> bool:
    return module_name.partition(".")[0] == "torch"


def _rebound(function: FunctionType, names: dict[str, Any], owner: type | None = None) -> FunctionType:
    free = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(CellType(owner) if name == "__class__" else cell for name, cell in free)  # for `super()`
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.cache
def _globals_of(module_name: str) -> dict[str, Any]:
    names = dict(vars(sys.modules[module_name]))
    for name, each in names.items():
        if isinstance(each, ModuleType) and each.__name__ in ("torch", "torch.nn", "torch.nn.functional"):
            names[name] = importlib.import_module(f"ttml.{each.__name__}")
        elif each is sys.modules["torch"].Tensor:
            names[name] = Tensor
        elif isinstance(each, FunctionType) and each.__globals__["__name__"] == module_name:
            names[name] = _rebound(each, names)
    return names


@functools.cache
def _class_for(real: type) -> Any:
    if _is_torchs(real.__module__):
        return getattr(nn, real.__name__.removeprefix("NonDynamicallyQuantizable"))
    twin = type(real.__name__, tuple(map(_class_for, real.__bases__)), {"__module__": real.__module__})
    for name, each in vars(real).items():
        if name != "__init__" and (isinstance(each, FunctionType) or not name.startswith("__")):
            is_own = isinstance(each, FunctionType) and each.__globals__["__name__"] == real.__module__
            setattr(twin, name, _rebound(each, _globals_of(real.__module__), twin) if is_own else each)
    return twin


def copied(real: Any) -> Any:
    """A module of ttml with the structure, settings and weights of the real PyTorch's."""
    kind, bookkeeping = _class_for(real.__class__), vars(sys.modules["torch"].nn.Module())
    module = kind.__new__(kind)
    for name, each in vars(real).items():
        if name not in bookkeeping:
            setattr(module, name, tensor(each) if is_foreign(each) else each)
    for name, each in real._parameters.items():
        module.register_parameter(name, None if each is None else nn.Parameter(tensor(each), each.requires_grad))
    for name, each in real._buffers.items():
        is_saved = name not in real._non_persistent_buffers_set
        module.register_buffer(name, None if each is None else tensor(each), is_saved)
    for name, each in real._modules.items():
        module.add_module(name, None if each is None else copied(each))
    module.training = real.training
    return module
