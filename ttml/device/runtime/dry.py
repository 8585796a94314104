"""Dry runs: programs are planned and their outputs allocated on the card, but nothing is computed."""

import copy
import gc
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ttml.device.card import ledger
from ttml.device.mesh.shards import MeshBuffer
from ttml.device.runtime import modes
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, Valueless

Class = TypeVar("Class", bound=type)

_restored: list[type] = []


def active() -> bool:
    return modes.dry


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


@contextmanager
def rolled_back(stand_in: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Iterator[None]:
    """Inside a `with` block, `restored` objects work on copies of their attributes, with stand-ins for tensors."""
    kinds = tuple(_restored)
    saved = [(each, vars(each)) for each in gc.get_objects() if issubclass(type(each), kinds)]
    try:
        for each, attributes in saved:
            each.__dict__ = _copied(attributes, stand_in)
        yield
    finally:
        for each, attributes in saved:
            each.__dict__ = attributes


class _Understudies:
    """Valueless tensors that take the place of real ones, on the card too, while the real ones are set aside."""

    def __init__(self) -> None:
        self.set_aside: list[Buffer] = []
        self.buffers: dict[int, Buffer] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        real = tensor.buffer
        if real.key not in self.buffers:
            if ledger.strike(real.key):
                self.set_aside.append(real)
            buffer = Valueless(real.spec, enforce=False)
            self.buffers[real.key] = MeshBuffer([buffer], real.sharding) if isinstance(real, MeshBuffer) else buffer
        return Tensor(tensor.spec, self.buffers[real.key], tensor.offset)


@contextmanager
def dry_run() -> Iterator[None]:
    """Build and step a model with no values. Tensors and optimizers made earlier are left as they were."""
    if modes.dry:
        yield
        return
    understudies = _Understudies()
    modes.switch(True, modes.mesh)
    try:
        with rolled_back(understudies):
            understudies.buffers.clear()  # so that each goes when its tensor is replaced, as the real one would
            yield
    finally:
        modes.switch(False, modes.mesh)
        for real in understudies.set_aside:
            ledger.enter(real.key, real.spec, enforce=False)
