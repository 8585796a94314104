"""Dry runs, in which ops are planned and given memory on the card but compute nothing, and their rollback."""

import copy
import functools
import random
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from ttml.device.runtime.context import current_device
from ttml.device.settings import lock
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, MetaBuffer
from ttml.device.tensor.spec import Spec

Class = TypeVar("Class", bound=type)
ACCESSORS = ("__getattribute__", "__setattr__", "__delattr__")

_restored: list[type] = []
_rollbacks: list["Rollback"] = []  # those in progress, outermost first
_replaced: list[tuple[type, str, Any]] = []  # what the classes' own accessors were, meanwhile


def active() -> bool:
    return current_device.dry


def restored(kind: Class) -> Class:
    """Mark a class whose instances come out of a dry run with the attributes that they went in with."""
    _restored.append(kind)
    return kind


def _copied(value: Any, stand_in: Callable[[Tensor], Tensor]) -> Any:
    if type(value) is Tensor:
        return stand_in(value)
    if isinstance(value, dict | list | set | random.Random):
        value = copy.copy(value)
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = _copied(value[key], stand_in)
    return value


def _contents(value: Any) -> list[Any]:
    """`value`, and all that is inside its dicts, lists and tuples."""
    found, seen = [value], {id(value)}
    for each in found:
        kind = type(each)
        for part in list(each.values() if issubclass(kind, dict) else each if issubclass(kind, list | tuple) else ()):
            if id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def _has_attributes(value: Any) -> bool:
    return type(value).__dictoffset__ != 0 and not issubclass(type(value), type | ModuleType)


class _Helpers:
    """The ordinary objects that `restored` ones hold, such as a cache of tables.

    One is put back only if a dry run left it a tensor with no values. The rest may be loggers or locks.
    """

    def __init__(self) -> None:
        self._before: dict[int, tuple[object, list[tuple[Any, Any]]]] = {}  # with each dict and list, and its copy

    def note(self, attributes: dict[str, Any]) -> None:
        found = _contents(attributes)
        for each in found:
            if _has_attributes(each) and id(each) not in self._before and not issubclass(type(each), (*_restored,)):
                found += (inside := _contents(vars(each)))
                containers = [part for part in inside if issubclass(type(part), dict | list)]
                self._before[id(each)] = each, [(x, dict(x) if isinstance(x, dict) else list(x)) for x in containers]

    def restore(self, restored_already: Iterable[int]) -> None:
        known = {*self._before, *restored_already}
        for helper, containers in self._before.values():
            if _lacks_values(helper, known):
                for container, before in containers:
                    container.clear()
                    container.update(before) if isinstance(container, dict) else container.extend(before)


def _lacks_values(helper: object, known: set[int]) -> bool:
    """Whether `helper` holds a tensor with no values, itself or through objects that are not `known`."""
    found, seen = _contents(vars(helper)), set()
    for each in found:
        if type(each) is Tensor and isinstance(each.buffer, MetaBuffer):
            return True
        if _has_attributes(each) and id(each) not in known and id(each) not in seen:
            seen.add(id(each))
            found += _contents(vars(each))
    return False


class Rollback:
    """The `restored` objects that one thread has used. At its first use, each gets a copy of its attributes."""

    def __init__(self, stand_in: Callable[[Tensor], Tensor]) -> None:
        self.originals: dict[int, tuple[object, dict[str, Any]]] = {}  # of those that existed before, by id
        self._used: dict[int, weakref.ref[Any]] = {}
        self._slots: list[tuple[object, str, Any]] = []  # the same, of those that have slots
        self._helpers = _Helpers()
        self._stand_in, self._thread = stand_in, threading.get_ident()

    def used(self) -> list[Any]:
        """Those that are still alive, old or new."""
        return [each for reference in list(self._used.values()) if (each := reference()) is not None]

    def note(self, instance: object) -> None:
        key = id(instance)
        if key not in self._used and threading.get_ident() == self._thread:
            self._used[key] = weakref.ref(instance, functools.partial(self._used.pop, key))
            # One with no attributes is only now being made.
            if not _has_attributes(instance):
                for name, value in (object.__getstate__(instance) or (None, {}))[1].items():  # type: ignore[index]
                    self._slots.append((instance, name, value))
                    object.__setattr__(instance, name, _copied(value, self._stand_in))
            elif attributes := object.__getattribute__(instance, "__dict__"):
                self.originals[key] = instance, attributes
                object.__setattr__(instance, "__dict__", _copied(attributes, self._stand_in))
                self._helpers.note(attributes)

    def undo(self) -> None:
        for instance, attributes in self.originals.values():
            object.__setattr__(instance, "__dict__", attributes)
        for slot in self._slots:
            object.__setattr__(*slot)
        self._helpers.restore(self.originals)


def _noting(accessor: Callable[..., Any]) -> Callable[..., Any]:
    def access(instance: object, *arguments: Any) -> Any:
        for rollback in _rollbacks:
            rollback.note(instance)
        return accessor(instance, *arguments)

    return access


@contextmanager
def rolled_back(stand_in: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Iterator[Rollback]:
    """Undo what a `with` block does to `restored` objects, whose raw tensors it sees through `stand_in`.

    Their classes report each use, and only meanwhile, so that being restorable costs a tensor nothing.
    """
    rollback = Rollback(stand_in)
    try:
        with lock:
            for kind, name in [] if _rollbacks else [(kind, name) for kind in _restored for name in ACCESSORS]:
                _replaced.append((kind, name, vars(kind).get(name)))
                setattr(kind, name, _noting(getattr(kind, name)))
            _rollbacks.append(rollback)
        yield rollback
    finally:
        try:
            _end(rollback)
        except KeyboardInterrupt:  # stopping halfway would leave a real model without its values
            _end(rollback)
            raise


def _end(rollback: Rollback) -> None:
    """This may be cut short anywhere, and called again."""
    with lock:
        _rollbacks[:] = [each for each in _rollbacks if each is not rollback]
        if not _rollbacks:
            for kind, name, own in _replaced:
                if own:
                    setattr(kind, name, own)
                elif name in vars(kind):
                    delattr(kind, name)
            _replaced.clear()
    rollback.undo()


@contextmanager
def dry_run() -> Iterator[None]:
    """Build and step a model with no values. Tensors, modules and optimizers made earlier are left as they were."""
    device, before = current_device, current_device.thread.mode
    if before.dry:
        yield
        return
    stand_ins: dict[Buffer, weakref.ref[Buffer]] = {}  # weak, so that each goes when the real one would
    set_aside: dict[Buffer, Spec | None] = {}

    def without_values(tensor: Tensor) -> Tensor:
        """A stand-in, which takes over the real tensor's memory on the card."""
        real = tensor.buffer
        if not (buffer := stand_ins[real]() if real in stand_ins else None):
            stand_ins[real] = weakref.ref(buffer := real.without_values())
            set_aside[real] = device.ledger.move(real, buffer) or set_aside.get(real)
        return Tensor(tensor.spec, buffer, tensor.offset)

    device.special.append(None)
    try:
        device.thread.mode = before._replace(dry=True)
        with rolled_back(without_values):
            yield
    finally:
        device.thread.mode = before
        device.special.pop()
        device.ledger.forget_stale_graphs()
        for real, spec in set_aside.items():
            if spec:
                device.ledger.register(real, spec)
