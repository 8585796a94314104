"""Host memory, kept for reuse: page faults on fresh arrays would double the time of a small training step."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ttml.device.numerics.dtypes import Array
from ttml.device.settings import lock

ALIGNMENT = 64
CLASSES_PER_DOUBLING = 8
IDLE_SHARE = 0.25  # idle blocks may add this much to the most that was ever in use
IDLE_FLOOR = 16 << 20
SMALLEST_BORROWED = 256 << 10  # for less, a block of its own costs less than searching at every use


class HostBlock:
    """Aligned bytes, and their address, which NumPy is slow to report."""

    __slots__ = ("address", "give_back", "memory", "view")

    def __init__(self, size: int, shelf: "list[HostBlock]") -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        skip = -raw.ctypes.data % ALIGNMENT
        self.memory: Array = raw[skip : skip + size]
        self.view = self.memory.data  # which is quicker to slice
        self.address: int = raw.ctypes.data + skip
        self.give_back = functools.partial(shelf.append, self)


def size_class(size: int) -> int:
    step = max(ALIGNMENT, (1 << size.bit_length()) // (2 * CLASSES_PER_DOUBLING))
    return max(-(-size // step), 1) * step


@functools.cache
def _larger_classes(size: int) -> list[int]:
    """Up to twice `size`."""
    return sorted({size_class(size + size * step // 32) for step in range(1, 33)})


class Pool:
    def __init__(self) -> None:
        self.idle: defaultdict[int, list[HostBlock]] = defaultdict(list)
        # A block that Ctrl-C drops on its way to or from `idle` must outlive the launches that use it.
        self._owned: set[HostBlock] = set()
        self.held = 0
        self.peak_in_use = 0
        # Waits for the launches that an engine has queued. The host calls it before it touches or frees a block.
        self.settle: Callable[[], None] = lambda: None

    def take(self, size: int) -> HostBlock:
        """A block of `size` bytes, which is a size class, or an idle one that is somewhat larger."""
        try:
            return self.idle[size].pop()
        except IndexError:
            pass
        if size >= SMALLEST_BORROWED:
            for larger in _larger_classes(size):
                if blocks := self.idle.get(larger):
                    with contextlib.suppress(IndexError):  # another thread was quicker
                        return blocks.pop()
        with lock:
            in_use = self.held - sum(each * len(blocks) for each, blocks in list(self.idle.items()))
            peak = max(self.peak_in_use, in_use + size)
            self.release(keep=int(peak * (1 + IDLE_SHARE)) + IDLE_FLOOR - size)
            self._owned.add(block := HostBlock(size, self.idle[size]))
            self.held, self.peak_in_use = self.held + size, peak
            return block

    def release(self, keep: int = 0) -> None:
        """Return idle blocks to the system, largest first, until no more than `keep` bytes are held."""
        with lock:
            for size in sorted(self.idle, reverse=True) if self.held > keep else ():
                with contextlib.suppress(IndexError):  # no more are idle
                    while self.held > keep:
                        block = self.idle[size].pop()
                        self.settle()
                        self._owned.remove(block)
                        del block.give_back  # which refers to the block
                        self.held -= size


pool = Pool()
