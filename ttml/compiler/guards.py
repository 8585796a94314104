"""The Python state that a capture depends on, and the test that it is still the same.

Code can reach only its arguments, its closure and the globals that it names, and from those only the attributes that it
names. All that is walked. What cannot be looked into, such as an iterator or a random generator, is refused.
"""

import builtins
import collections
import dataclasses
import enum
import functools
import itertools
import operator
import os
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd import Tensor, graph
from ttml.autograd.context import AutoContext
from ttml.compiler.watching import LIVE_METHODS, Seen, Unsupported, is_live, is_own, is_pure, names_in
from ttml.device.kernels.lower import Index
from ttml.device.tensor.layout import Shape
from ttml.modules.module_base import ModuleBase
from ttml.modules.parameter import Holder

MOST_READS = 200_000
LARGEST_ARRAY = 1 << 16  # bytes, which are compared at each call

PLAIN = frozenset((type(None), bool, int, str, bytes, type(...), range, Shape))
TENSOR_FIELDS = frozenset(("value", *Tensor.__annotations__, *Tensor.__bases__[-1].__annotations__))

_VALUES: tuple[type, ...]
_VALUES = (*PLAIN, float, complex, np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo, re.Pattern, AutoContext)
_VALUES += (type(graph.thread),)  # its modes are part of a signature
_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.GenericAlias,
    types.UnionType,
    type(NotImplemented),
    type(collections.namedtuple("_", "field").field),  # type: ignore[attr-defined]
)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_MAPS = (dict, types.MappingProxyType)
_OPEN = {object, *_COLLECTIONS, *_MAPS, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace}
_OPEN |= {threading.local, *_VALUES}
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}
_PURE_TYPES = ("builtins", "collections", "itertools", "operator", "typing", "numpy", "ml_dtypes")  # by module
_KEEP_OWN_STATE = ("ttml.autograd", "ttml.device")  # what of it matters is in a signature, or checked apart
_OPERATORS = {f"__{side}{name[2:]}" for name in vars(operator) if name.startswith("__") for side in ("", "r")}
_HEAP_TYPE = 1 << 9


def as_key(value: Any) -> Any:
    """What two values share only if no code can tell them apart: 1 and True differ, as do 0.0 and -0.0."""
    kind = type(value)
    if kind in PLAIN or kind is Index:
        return kind, value
    if kind is tuple:
        return tuple(map(as_key, value))
    return (kind, repr(value)) if kind in (float, complex) or isinstance(value, np.number | np.bool_) else id(value)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _is_ours(value: Any) -> bool:
    return _package(value) == "ttml"


def _is_ours_or_a_library(function: Any) -> bool:
    """By its code where it has some, since a wrapper may have taken the name of what it wraps."""
    function = getattr(function, "func", function) if type(function) is functools.partial else function
    scope = getattr(function, "__globals__", None)
    package = str(scope.get("__name__")).partition(".")[0] if scope else _package(function)
    return package in ("ttml", "numpy", "ml_dtypes", "None", "") or package in sys.stdlib_module_names


def _is_native(kind: type) -> bool:
    """Whether its instances keep state that Python cannot list."""
    return not kind.__flags__ & _HEAP_TYPE or isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def _cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is empty
        return _cell


def _array(array: Any) -> Any:
    return array.shape, array.dtype.str, array.tobytes()


class Guard:
    """Finds the state that the code in `seen` can reach from `roots`. The values of its tensors may change."""

    def __init__(self, seen: Seen, roots: Iterable[Any]) -> None:
        self.tensors: list[Tensor] = []
        self.raw_tensors: list[device.Tensor] = []
        self.reached: dict[int, Any] = {}
        self._seen, self._roots = seen, list(roots)  # a signature knows them by id, so they must stay
        self._reads: list[functools.partial[Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._collections: list[Any] = []
        self._collection_names: list[str] = []
        self._waiting: list[tuple[Any, str, bool]] = [(each, "an argument", False) for each in self._roots]
        self._walk()
        self._sizes = list(map(len, self._collections))
        self._filled = [each for each in self._collections if len(each)]
        self._items = list(itertools.chain.from_iterable(self._collections))

    @functools.cached_property
    def _is_unchanged(self) -> Callable[[], bool]:
        """The reads, spelled out as one expression: a loop over them would take half as long again."""
        scope: dict[str, Any] = {}

        def named(value: Any) -> str:
            scope[name := f"_{id(value):x}"] = value
            return name

        def spelled(read: Any) -> str:
            table: Any = getattr(read.func, "__self__", None)
            if type(table) in _MAPS and read.args[0] in table:
                return f"{named(table)}[{named(read.args[0])}]"
            return f"{named(read.func)}({', '.join(map(named, read.args))})"

        tests = [f"{spelled(read)} is {named(value)}" for read, value in zip(self._reads, self._values, strict=True)]
        tests += [f"len({named(each)}) == {size}" for each, size in zip(self._collections, self._sizes, strict=True)]
        test: Callable[[], bool] = eval(f"lambda: {' and '.join(tests) or True}", scope)
        return test

    def holds(self) -> bool:
        items = itertools.chain.from_iterable(self._filled)
        try:
            return (self._is_unchanged() and all(map(operator.is_, items, self._items))) or not self.change()
        except KeyError:  # an entry has gone
            return False

    def change(self) -> str:
        """The name of something that is no longer what it was, if anything is. An equal number is the same."""
        for name, read, value in zip(self._names, self._reads, self._values, strict=True):
            if (now := read()) is not value and as_key(now) != as_key(value):
                return name
        items = iter(self._items)
        for name, collection, size in zip(self._collection_names, self._collections, self._sizes, strict=True):
            before = tuple(itertools.islice(items, size))
            is_same = len(collection) == size and all(map(operator.is_, collection, before))
            if not is_same and as_key(tuple(collection)) != as_key(before):
                return name
        return ""

    def _watch(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        self._reads.append(read := functools.partial(function, *arguments))
        self._names.append(name)
        self._values.append(value := read())
        return value

    def _watch_items(self, name: str, collection: Any) -> None:
        if len(collection) > MOST_READS:
            raise Unsupported(f"{name} is too large to check")
        self._collections.append(collection)
        self._collection_names.append(name)

    def _walk(self) -> None:
        looked_up: set[tuple[int, str]] = set()
        patchable: set[tuple[int, str]] = set()
        for (code, _), scope in self._seen.scopes.items():
            names, trusted = names_in(code), code not in self._seen.foreign
            for name in names.globals:
                if (id(scope), name) not in looked_up:
                    looked_up.add((id(scope), name))
                    self._global(scope, name, trusted)
                if trusted:
                    self._own_functions(scope.get(name), names.attributes, patchable)
            self._waiting += [(sys.modules.get(name), name, False) for name in names.imports if not trusted]
        while self._waiting:
            value, name, trusted = self._waiting.pop()
            if type(value) not in _VALUES and id(value) not in self.reached:
                self.reached[id(value)] = value
                self._visit(value, name, trusted)
            if len(self._reads) + len(self._waiting) > MOST_READS:
                raise Unsupported("it can reach too many objects to check")

    def _own_functions(self, module: Any, names: frozenset[str], done: set[tuple[int, str]]) -> None:
        """A program may replace a function that ttml's layers call through its module, such as `F.dropout`."""
        if not isinstance(module, types.ModuleType) or not _is_ours(module):
            return
        for name in names & vars(module).keys():
            member = vars(module)[name]
            self._own_functions(member, names - {name}, done)
            if callable(member) and (id(module), name) not in done:
                done.add((id(module), name))
                self._replaceable(f"{module.__name__}.{name}", vars(module), name)

    def _replaceable(self, label: str, scope: Mapping[str, Any], name: str) -> None:
        """Watch a function that ttml calls. One that the program put in its place is walked like the rest of that."""
        member = self._watch(label, scope.get, name)
        if not _is_ours_or_a_library(member):
            self._waiting.append((member, label, False))

    def _global(self, scope: dict[str, Any], name: str, trusted: bool) -> None:
        """ttml's own functions and classes are trusted with what they keep, but a program may replace one."""
        value = scope.get(name)
        if not trusted:
            self._watch(name, scope.get, name)
            self._waiting.append((scope.get(name, vars(builtins).get(name)), name, False))
        elif name not in scope or isinstance(value, types.ModuleType):
            return
        elif callable(value):
            self._replaceable(name, scope, name)
        elif not (name.lstrip("_").isupper() or scope["__name__"].startswith(_KEEP_OWN_STATE)):
            self._waiting.append((self._watch(name, scope.get, name), name, True))

    def _visit(self, value: Any, name: str, trusted: bool) -> None:
        kind = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._follow(vars(value), vars(value).keys() - TENSOR_FIELDS, "a tensor", trusted)
            self._waiting.append((kind, name, trusted))
        elif kind is device.Tensor:
            self._watch(name, getattr, value, "buffer")
            self.raw_tensors.append(value)
        elif isinstance(value, type):
            self._class(value, trusted)
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif kind is types.FunctionType:
            self._function(value, trusted)
        elif kind in _PARTS:
            self._waiting += [(getattr(value, part), name, trusted) for part in _PARTS[kind]]
            if kind is functools.partial and value.func is print:
                raise Unsupported("it calls print")
        elif kind is types.BuiltinFunctionType:
            if not (trusted or is_pure(value) or value is print):  # an idle `print` is common, and a call is noticed
                raise Unsupported(f"it uses {value.__qualname__}")
            if not isinstance(value.__self__, types.ModuleType):
                self._waiting.append((value.__self__, name, trusted))
        elif kind is np.ndarray and value.nbytes <= LARGEST_ARRAY and not value.dtype.hasobject:
            self._watch(name, _array, value)
        elif kind is weakref.ref:
            self._waiting.append((self._watch(name, value), name, trusted))
        elif kind.__module__ == "ttml.compiler.function":
            self._waiting.append((value.__wrapped__, name, trusted))
        elif not _is_constant(value):
            self._instance(value, name, trusted)

    def _follow(self, attributes: Any, names: Iterable[str], owner: str, trusted: bool) -> None:
        self._waiting += [
            (self._watch(f"{owner}.{name}", attributes.get, name), f"{owner}.{name}", trusted) for name in names
        ]

    def _members(self, optimizer: dict[str, Any], name: str) -> None:
        """Which tensors an optimizer steps, since the rest of a replay counts on what that leaves."""
        label = f"the parameters of {name}"
        if groups := "param_groups" in optimizer and self._watch(label, optimizer.get, "param_groups"):
            self._watch_items(label, groups)
            for group in groups:
                self._watch_items(label, self._watch(label, group.get, "params"))

    def _class(self, kind: type, trusted: bool) -> None:
        for base in kind.__mro__[1:]:
            self._waiting.append((base, base.__name__, trusted))
        home = kind.__module__.partition(".")[0]
        if _is_native(kind):
            if not (trusted or kind in _OPEN or kind in _PARTS or kind.__module__ in _PURE_TYPES):
                raise Unsupported(f"it uses {kind.__module__}.{kind.__name__}")
        elif home not in ("typing", "abc", "enum", "collections"):
            seen, ours, members = self._seen, _is_ours(kind), vars(kind)
            is_settled = ours and kind.__module__.startswith(_KEEP_OWN_STATE)
            wanted = members.keys() & (seen.foreign_attributes if is_settled else seen.attributes)
            self._watch(kind.__name__, len, members)
            if is_settled:
                for name in (members.keys() & (seen.attributes | _OPERATORS)) - wanted:
                    if callable(members[name]):
                        self._replaceable(f"{kind.__name__}.{name}", members, name)
            if not ours:
                wanted |= {name for name in members if seen.uses_strings and not name.startswith(("__", "_abc"))}
            for name in wanted - {"__dict__", "__dataclass_fields__", "__annotations__"}:
                member = self._watch(label := f"{kind.__name__}.{name}", members.get, name)
                if not (ours and isinstance(member, types.FunctionType) and _is_ours_or_a_library(member)):
                    self._waiting.append((member, label, trusted or ours))

    def _module(self, module: types.ModuleType) -> None:
        home, attributes, seen = module.__name__.partition(".")[0], vars(module), self._seen
        if module.__name__ == "numpy.random":
            raise Unsupported("it uses numpy.random")
        wanted = attributes.keys() & seen.foreign_attributes
        if home not in ("ttml", "numpy", *sys.stdlib_module_names):
            self._watch(module.__name__, len, attributes)
            wanted |= {name for name in attributes if seen.uses_strings and not name.startswith("__")}
        for name in wanted:
            member = self._watch(label := f"{module.__name__}.{name}", attributes.get, name)
            if not (home == "ttml" and callable(member) and _is_ours(member) and not isinstance(member, type)):
                self._waiting.append((member, label, home == "ttml"))

    def _function(self, function: Any, trusted: bool) -> None:
        code, name = function.__code__, function.__qualname__
        self._follow(vars(function), vars(function).keys() & self._seen.foreign_attributes, name, trusted)
        if code in self._seen.code and not (is_own(code) and "<locals>" not in code.co_qualname):
            trusted = is_own(code)
            self._watch_items(name, vars(function))
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                member = self._watch(name, getattr, function, part)
                self._waiting += [] if member is code else [(member, f"a default of {name}", trusted)]
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._waiting.append((self._watch(variable, _cell, cell), variable, False))

    def _instance(self, value: Any, name: str, trusted: bool) -> None:
        kind, seen = type(value), self._seen
        trusted = trusted or kind.__module__.startswith(("ttml.autograd", "ttml.ops"))
        is_open = all(base in _OPEN or base.__module__ == "typing" or not _is_native(base) for base in kind.__mro__)
        if not is_open or value is os.environ:
            if trusted:
                return
            raise Unsupported(f"it uses {name}, a {kind.__name__} whose state cannot be checked")
        if isinstance(value, _COLLECTIONS + _MAPS):
            contents: list[Any] = [value, dict.values(value)] if isinstance(value, dict) else [value]
            contents += [value.values()] if isinstance(value, types.MappingProxyType) else []
            for each in contents:
                if kind not in (tuple, frozenset):
                    self._watch_items(name, each)
                self._waiting += [(item, f"an item of {name}", trusted) for item in each]
        if kind in _COLLECTIONS or kind in _MAPS:
            return
        self._waiting.append((self._watch(f"the class of {name}", type, value), name, trusted))
        attributes = getattr(value, "__dict__", {})
        if is_live(kind):
            for attribute in attributes.keys() & seen.foreign_attributes:
                if not is_live(type(attributes[attribute])):
                    raise Unsupported(f"it uses {kind.__name__}.{attribute}, which a step changes")
            self._members(attributes, kind.__name__)
            self._follow(
                attributes, LIVE_METHODS | (attributes.keys() & seen.foreign_attributes), kind.__name__, trusted
            )
            return
        is_module = isinstance(value, ModuleBase)
        everything = seen.uses_strings or (_is_ours(kind) and (is_module or dataclasses.is_dataclass(kind)))
        if hasattr(value, "__dict__"):
            self._watch_items(f"the set of attributes of a {kind.__name__}", attributes)
            if not is_module:
                self._watch(name, vars, value)
            members = (Tensor, Holder, ModuleBase) if is_module else ()
            wanted = [k for k, v in attributes.items() if everything or k in seen.attributes or isinstance(v, members)]
            self._follow(attributes, wanted, kind.__name__, trusted)
        for base in kind.__mro__:
            for slot, member in vars(base).items():
                is_slot = type(member) is types.MemberDescriptorType and not slot.startswith("__")
                if is_slot and (everything or slot in seen.attributes):
                    label = f"{kind.__name__}.{slot}"
                    self._waiting.append((self._watch(label, getattr, value, slot, None), label, trusted))


def _is_constant(value: Any) -> bool:
    kind = type(value)
    home = kind.__module__
    is_numpy_function = home.startswith("numpy") and callable(value) and hasattr(value, "_implementation")
    return (
        isinstance(value, (enum.Enum, np.generic, np.dtype, *_DESCRIPTORS))
        or home.startswith("ttml.device")
        or home == "typing"
        or is_numpy_function
    )
