"""Tensors crossing to and from the real PyTorch, which installed libraries such as torchvision go on using."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ttml import Tensor
from ttml.torch._creation import is_foreign, tensor

_TORCHVISION = ("utils", "transforms.functional", "transforms.transforms", "transforms.autoaugment", "transforms.v2")


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(convert, each) for each in value)
    return {key: _mapped(convert, each) for key, each in value.items()} if type(value) is dict else convert(value)


def adopted(value: Any) -> Any:
    """`value`, with ttml's tensors for any of the real PyTorch's in it."""
    return _mapped(lambda each: tensor(each) if is_foreign(each) else each, value)


def _has_ours(values: Any) -> bool:
    return any(isinstance(each, Tensor) or (type(each) in (list, tuple) and _has_ours(each)) for each in values)


def _lent(value: Any) -> Any:
    return sys.modules["torch"].from_numpy(value.numpy()) if isinstance(value, Tensor) else value


def _crossing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A library's function that, given ttml's tensors, works on copies and returns ttml's."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not _has_ours((*args, *keywords.values())):
            return function(*args, **keywords)
        return adopted(function(*_mapped(_lent, args), **_mapped(_lent, keywords)))

    vars(call)["takes_ttml"] = True
    return call


def _open(owner: Any, name: str) -> None:
    if not hasattr(function := getattr(owner, name), "takes_ttml"):
        setattr(owner, name, _crossing(function))


def open_torchvision() -> None:
    """Let torchvision's transforms and image utilities, as far as they are imported, take ttml's tensors."""
    for module in filter(None, (sys.modules.get(f"torchvision.{name}") for name in _TORCHVISION)):
        for name, member in list(vars(module).items()):
            if name.startswith("_") or not str(getattr(member, "__module__", "")).startswith(module.__name__):
                continue
            if inspect.isfunction(member):
                _open(module, name)
            elif inspect.isclass(member) and any("__call__" in vars(each) for each in member.__mro__):
                _open(member, "__call__")


def open_einops() -> None:
    """einops finds the backend for a tensor among the subclasses of its own."""
    if not _einops_backends:

        def start(backend: Any) -> None:
            backend.torch = sys.modules["ttml.torch"]

        members = {"framework_name": "ttml.torch", "__init__": start}
        _einops_backends.append(type("TtmlBackend", (sys.modules["einops._backends"].TorchBackend,), members))


_einops_backends: list[type] = []
