"""An allocation on the card, and the host memory that stands in for it."""

import functools

from ttml.device.pool import pool, size_class
from ttml.device.spec import Spec

_size_class = functools.lru_cache(4096)(size_class)


class Buffer:
    """Freed when the last tensor that views it goes."""

    __slots__ = ("_shelf", "address", "memory", "spec")

    def __init__(self, spec: Spec) -> None:
        size = _size_class(spec.host_bytes)
        self.spec = spec
        self.memory, self.address = pool.take(size)
        self._shelf = pool.idle[size]

    def __del__(self) -> None:
        try:  # noqa: SIM105 (suppress() would cost more than the rest of an allocation)
            self._shelf.append((self.memory, self.address))
        except AttributeError:  # the allocation failed
            pass
