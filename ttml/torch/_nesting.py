"""Nested state as JSON beside a table of arrays, and back.

Plain values are themselves. Anything else is a list that starts with its kind. Tensors, lists, dicts and objects are
numbered in the order in which they are met, and a second mention is ["same", number], so ties and cycles survive.
"""

import argparse
import collections
import enum
import functools
import inspect
import pathlib
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import DataType, Tensor
from ttml.device import Shape
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, Array
from ttml.modules import AbstractModuleBase
from ttml.torch import _creation
from ttml.torch._devices import device
from ttml.torch.nn import Parameter

_FROZEN = {"tuple": tuple, "set": set, "Size": Shape}
_MAPS = {each.__name__: each for each in (dict, collections.OrderedDict, collections.Counter)}
_FACTORIES: dict[str, Any] = {each.__name__: each for each in (dict, list, set, int, float)}
_TEXTS = {"device": device, "Path": pathlib.Path}
_ALWAYS_SAFE = (argparse.Namespace, types.SimpleNamespace)


def _name(thing: Any) -> str:
    """Where a class or function can be found again. A function of `ttml.torch` is made at import, from an op."""
    module, name = thing.__module__, thing.__qualname__
    if module.startswith("ttml.") and inspect.isfunction(thing):
        return f"ttml.torch.nn.functional:{thing.__name__}"
    if "<" in name:
        raise TypeError(f"save: {name} is a lambda or is local, so load could not find it; save a state_dict()")
    return f"{module}:{name}"


def _is_only_attributes(value: Any) -> bool:
    """Whether a bare instance of its class, given the same attributes, would be the same."""
    kind = type(value)
    if hasattr(kind, "__del__"):
        return False
    try:
        object.__new__(kind)
    except TypeError:  # part of it is written in C
        return False
    has_slots = any(vars(each).get("__slots__") for each in kind.__mro__)
    return hasattr(value, "__dict__") and not has_slots


class Encoder:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._met: dict[int, tuple[int, Any]] = {}  # each is held, so that its id stays its own

    def encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in self._met:
            return ["same", self._met[id(value)][0]]
        if kind in _FROZEN.values() or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            label = next((name for name, each in _FROZEN.items() if each is kind), "tuple")
            return [label, *self._items(value, path)]
        if isinstance(value, np.generic):
            return ["number", self._store(np.asarray(value), path)]
        if isinstance(value, enum.Enum):
            return ["dtype", value.name] if kind is DataType else ["member", _name(kind), value.name]
        if isinstance(value, device | pathlib.Path):
            return ["device" if kind is device else "Path", str(value)]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if inspect.isclass(value) or inspect.isfunction(value):
            return ["global", _name(value)]
        self._met[id(value)] = len(self._met), value
        return self._mutable(value, path)

    def _mutable(self, value: Any, path: str) -> Any:
        if isinstance(value, Tensor) or _creation.is_foreign(value):
            tensor = _creation.as_tensor(value)
            array = tensor.numpy().astype(NUMPY_BFLOAT16) if tensor.dtype is ttml.bfloat16 else tensor.numpy()
            return ["tensor", self._store(array, path), tensor.requires_grad, isinstance(value, Parameter)]
        if isinstance(value, np.ndarray):
            return ["array", self._store(value, path)]
        if isinstance(value, list):
            return ["list", *self._items(value, path)]
        if isinstance(value, collections.deque):
            return ["deque", value.maxlen, *self._items(value, path)]
        if isinstance(value, collections.defaultdict) and value.default_factory in _FACTORIES.values():
            return ["defaultdict", getattr(value.default_factory, "__name__", None), *self._pairs(value, path)]
        if isinstance(value, dict):
            return [type(value).__name__ if type(value) in _MAPS.values() else "dict", *self._pairs(value, path)]
        if type(value) not in _ALWAYS_SAFE and not _is_only_attributes(value):
            raise TypeError(f"save: {path or 'the value'} is a {type(value).__name__}, which cannot be saved")
        attributes = AbstractModuleBase.__getstate__(value) if isinstance(value, AbstractModuleBase) else vars(value)
        return ["object", _name(type(value)), *self._pairs(attributes, path)]

    def _items(self, values: Any, path: str) -> list[Any]:
        return [self.encode(each, f"{path}/{number}") for number, each in enumerate(values)]

    def _pairs(self, values: dict[Any, Any], path: str) -> list[Any]:
        below = f"{path}/" if path else ""
        return [[self.encode(key, path), self.encode(each, f"{below}{key}")] for key, each in values.items()]

    def _store(self, array: Array, name: str) -> str:
        if array.dtype.kind not in "biufV":
            raise TypeError(f"save: {name or 'the value'} is an array of {array.dtype}; save its tolist()")
        while name in self._arrays or name in ("", "__metadata__"):
            name += "_"
        self._arrays[name] = np.require(array, requirements="C")
        return name


class Decoder:
    def __init__(self, arrays: dict[str, Array], safe: Sequence[Any], trusting: bool) -> None:
        self._arrays, self._trusting = arrays, trusting
        self._safe = {_name(each): each for each in (*_ALWAYS_SAFE, *safe)}
        self._met: list[Any] = []

    def tensor(self, name: str) -> Tensor:
        return ttml.tensor(self._arrays[name])

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case ["same", number]:
                return self._met[number]
            case [kind, *items] if kind in _FROZEN:
                return _FROZEN[kind](map(self.decode, items))
            case [kind, text] if kind in _TEXTS:
                return _TEXTS[kind](text)
            case ["number", name]:
                return self._arrays[name][()]
            case ["dtype", name]:
                return DataType[name]
            case ["member", kind, name]:
                return self._global(kind).__members__[name]
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["global", name]:
                return self._global(name)
            case ["tensor", name, requires_grad, is_parameter]:
                tensor = self.tensor(name).requires_grad_(requires_grad)
                return self._meet(Parameter(tensor, requires_grad) if is_parameter else tensor)
            case ["array", name]:
                return self._meet(self._arrays[name])
            case ["list", *items]:
                (found := self._meet([])).extend(map(self.decode, items))
                return found
            case ["deque", most, *items]:
                (found := self._meet(collections.deque(maxlen=most))).extend(map(self.decode, items))
                return found
            case ["defaultdict", factory, *pairs]:
                return self._fill(self._meet(collections.defaultdict(_FACTORIES[factory])), pairs)
            case [kind, *pairs] if kind in _MAPS:
                return self._fill(self._meet(_MAPS[kind]()), pairs)
            case ["object", name, *pairs]:
                self._fill(vars(found := self._meet(self._bare(self._global(name)))), pairs)
                return found
        raise ValueError(f"load: the file is damaged, or newer than this ttml; it has {str(node)[:60]}")

    def _bare(self, kind: type) -> Any:
        return kind() if kind in _ALWAYS_SAFE else object.__new__(kind)

    def _meet(self, value: Any) -> Any:
        self._met.append(value)
        return value

    def _fill(self, mapping: dict[Any, Any], pairs: list[Any]) -> Any:
        for key, value in pairs:
            key = self.decode(key)
            mapping[key] = self.decode(value)
        return mapping

    def _global(self, name: str) -> Any:
        if name in self._safe:
            return self._safe[name]
        module, _, path = name.partition(":")
        is_layer = module.startswith(("ttml.torch.nn.", "ttml.modules.")) and path.isidentifier()
        if is_layer or (self._trusting and module.partition(".")[0] not in sys.stdlib_module_names):
            found = functools.reduce(lambda at, part: getattr(at, part, None), path.split("."), sys.modules.get(module))
            if found is not None and _name(found) == name and not hasattr(found, "__del__"):
                return found
        raise ValueError(
            f"load: the file has a {module}.{path}; import or define that, and then either name it in "
            "torch.serialization.safe_globals([...]) or pass weights_only=False"
        )
