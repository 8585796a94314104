"""An allocation on the card, and the host memory that stands in for it."""

from typing import Any, NoReturn

from ttml.device.card import ledger
from ttml.device.card.ledger import is_kept, live
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec


class Buffer:
    """Freed when the last tensor that views it goes. Of the shards of a mesh tensor, only the first is `counted`."""

    __slots__ = ("_block", "_shelf", "address", "spec", "unrounded", "uploaded")
    unrounded: Any  # set only by `ops.unrounded`

    def __init__(self, spec: Spec, counted: bool = True) -> None:
        if counted:
            if is_kept():
                ledger.admit(id(self), spec)
            live[id(self)] = spec
        self.spec = spec
        self.uploaded = False  # the host wrote all of it, so reading it need not wait for queued launches
        self._shelf = shelf = pool.idle[spec.block_bytes]
        self._block = block = shelf.pop() if shelf and not pool.poison else pool.take(spec.block_bytes)
        self.address = block[1]

    @property
    def memory(self) -> Array:
        if not self.uploaded:
            pool.settle()
        return self._block[0]

    @property
    def key(self) -> int:
        """What the ledger knows it by."""
        return id(self)

    def __del__(self) -> None:
        try:
            if live.pop(id(self), None):
                ledger.freed.append(id(self))
            self._shelf.append(self._block)
        except AttributeError:  # it has no host memory, or the interpreter is shutting down
            pass


class Placeholder(Buffer):
    """A buffer of a sketch, which has only a size."""

    __slots__ = ()

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


class Valueless(Buffer):
    """A buffer of a dry run: it takes room on the card and none on the host."""

    __slots__ = ()

    def __init__(self, spec: Spec, enforce: bool = True) -> None:
        self.spec = spec
        ledger.enter(id(self), spec, enforce)

    def _refuse(self) -> NoReturn:
        raise RuntimeError(
            f"dry_run: this {self.spec.dtype.name} tensor of shape {self.spec.shape} has no values, because it was "
            "made in a dry run. Read only shapes and the profile there, and build the model again to compute with it"
        )

    memory: Any = property(_refuse)
    address: Any = property(_refuse)
