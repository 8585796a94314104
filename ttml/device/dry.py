"""Dry runs: programs are planned and their outputs allocated on the card, but nothing is computed."""

import copy
import gc
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ttml.device import ledger, modes
from ttml.device.buffer import Buffer, Valueless
from ttml.device.shards import MeshBuffer
from ttml.device.tensor import Tensor

Class = TypeVar("Class", bound=type)

_restored: list[type] = []


def active() -> bool:
    return modes.dry


def restored(kind: Class) -> Class:
    """Mark a class whose instances come out of a dry run with the attributes that they went in with."""
    _restored.append(kind)
    return kind


class _Understudies:
    """Valueless tensors that take the place of real ones, on the card too, while the real ones are set aside."""

    def __init__(self) -> None:
        self._real: list[Buffer] = []
        self._buffers: dict[int, Buffer] = {}

    def replacing(self, value: Any) -> Any:
        if type(value) is Tensor:
            return Tensor(value.spec, self._buffer(value.buffer), value.offset)
        if isinstance(value, dict | list | set | random.Random):
            value = copy.copy(value)
        if isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = self.replacing(value[key])
        return value

    def _buffer(self, real: Buffer) -> Buffer:
        if real.key not in self._buffers:
            if ledger.strike(real.key):
                self._real.append(real)
            buffer = Valueless(real.spec, enforce=False)
            self._buffers[real.key] = MeshBuffer([buffer], real.sharding) if isinstance(real, MeshBuffer) else buffer
        return self._buffers[real.key]

    def take_over(self) -> None:
        self._buffers.clear()

    def hand_back(self) -> None:
        for real in self._real:
            ledger.enter(real.key, real.spec, enforce=False)


@contextmanager
def dry_run() -> Iterator[None]:
    """Build and step a model with no values. Tensors and optimizers made earlier are left as they were."""
    if modes.dry:
        yield
        return
    kinds, understudies = tuple(_restored), _Understudies()
    saved = [(each, vars(each)) for each in gc.get_objects() if issubclass(type(each), kinds)]
    modes.switch(True, modes.mesh)
    try:
        for each, attributes in saved:
            each.__dict__ = understudies.replacing(attributes)
        understudies.take_over()
        yield
    finally:
        modes.switch(False, modes.mesh)
        for each, attributes in saved:
            each.__dict__ = attributes
        understudies.hand_back()
