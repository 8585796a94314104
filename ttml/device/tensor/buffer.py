"""Where a tensor is stored: a buffer of host memory, and an allocation on the card."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec

NO_FINALIZER: Callable[[], object] = tuple  # a built-in that does nothing


@dataclass(eq=False, slots=True, weakref_slot=True)
class Allocation:
    """A tensor's memory on the card, which is freed when the last reference to this goes."""

    spec: Spec
    module: str = ""  # that made it
    program: str = ""  # the last that wrote it
    view: Spec | None = None  # how the host sees it, if an op declared it
    saved: tuple[Allocation | None, ...] = ()  # what its op made for the backward pass, until a node takes that

    def __str__(self) -> str:
        origin = f" from {self.program}" * bool(self.program) + f" in {self.module}" * bool(self.module)
        return f"{self.spec.dtype.name} {self.spec.shape}{origin}"


class Buffer:
    """A block of the pool, which goes back when the last tensor that views it goes.

    `__del__` is a slot that holds a built-in. A finalizer written in Python would swallow any Ctrl-C that fell in it.
    """

    __slots__ = ("__del__", "__weakref__", "address", "allocation", "block", "owner", "spec", "unrounded", "uploaded")

    def __init__(self, spec: Spec) -> None:
        try:  # `take`, without the cost of the call
            block = spec.shelf.pop()
        except IndexError:
            block = pool.take(spec.block_bytes)
        self.__del__: Callable[[], object] = block.give_back
        self.block: Any = block
        self.address: int = block.address
        self.spec = spec
        self.uploaded = False  # the host wrote all of it, so reading it need not wait for queued launches
        self.allocation: Allocation | None = None  # set once the card's allocator has placed it
        self.owner: Buffer | None = None  # of the block, once aliases share it
        self.unrounded: Any = None  # set only by `ops.unrounded`

    def _without_memory(self, spec: Spec) -> None:
        self.__del__, self.block, self.unrounded = NO_FINALIZER, object(), None
        self.spec, self.uploaded, self.allocation, self.owner = spec, False, None, None

    @property
    def memory(self) -> memoryview:
        if not self.uploaded:
            pool.settle()
        memory: memoryview = self.block.view
        return memory

    def alias(self) -> Buffer:
        """Another buffer over the same host memory, for a tensor that only the card copies."""
        if self.owner is None:
            self.uploaded = False
            self.owner = owner = Buffer.__new__(Buffer)
            owner.__del__, self.__del__ = self.__del__, NO_FINALIZER
        alias = Buffer.__new__(Buffer)
        alias._without_memory(self.spec)
        alias.block, alias.address, alias.owner = self.block, self.address, self.owner
        alias.unrounded = self.unrounded
        return alias

    def without_values(self) -> Buffer:
        """A buffer that can stand for this one in a dry run."""
        return MetaBuffer(self.spec)


class MetaBuffer(Buffer):
    """A buffer with a size and no values: in a dry run, or for a `temporary` that only the card has."""

    __slots__ = ("temporary",)

    def __init__(self, spec: Spec, temporary: bool = False) -> None:
        self._without_memory(spec)
        self.temporary = temporary

    def alias(self) -> Buffer:
        alias = MetaBuffer(self.spec, self.temporary)
        alias.block = self.block
        alias.owner = self.owner = self.owner or MetaBuffer(self.spec)
        return alias

    def _refuse(self) -> NoReturn:
        raise RuntimeError(
            f"dry_run: this {self.spec.dtype.name} tensor of shape {self.spec.shape} has no values, because it was "
            "made in a dry run. Read only shapes and the profile there, and build the model again to compute with it"
        )

    memory: Any = property(_refuse)
    address: Any = property(_refuse)
