"""Host memory, kept for reuse: page faults on fresh arrays would double the time of a small training step."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ttml.device.numerics.dtypes import Array

ALIGNMENT = 64
CLASSES_PER_DOUBLING = 8
IDLE_SHARE = 0.25  # idle blocks may add this much to the most that was ever in use
IDLE_FLOOR = 16 << 20

Block = tuple[Array, int]  # the bytes, and their address, which NumPy is slow to report


def size_class(size: int) -> int:
    step = max(ALIGNMENT, (1 << size.bit_length()) // (2 * CLASSES_PER_DOUBLING))
    return max(-(-size // step), 1) * step


class Pool:
    def __init__(self) -> None:
        self.idle: defaultdict[int, list[Block]] = defaultdict(list)
        # By address. A block that Ctrl-C drops on its way to or from `idle` must outlive the launches that use it.
        self._owned: dict[int, Array] = {}
        self.held = 0
        self.peak_in_use = 0
        self.poison = False  # tests fill blocks with NaN to expose reads of unwritten memory
        # Waits for the launches that an engine has queued. The host calls it before it touches or frees a block.
        self.settle: Callable[[], None] = lambda: None

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which is a size class. To give it back, append it to `idle[size]`."""
        try:
            block = self.idle[size].pop()
        except IndexError:
            block = self._grow(size)
        if self.poison:
            self.settle()
            block[0].fill(0xFF)
        return block

    def release(self, keep: int = 0) -> None:
        """Return idle blocks to the system, largest first, until no more than `keep` bytes are held."""
        for size, blocks in sorted(self.idle.items(), reverse=True):
            while blocks and self.held > keep:
                address = blocks.pop()[1]
                self.settle()
                del self._owned[address]
                self.held -= size

    def _grow(self, size: int) -> Block:
        in_use = self.held - sum(each * len(blocks) for each, blocks in list(self.idle.items()))
        peak = max(self.peak_in_use, in_use + size)
        self.release(keep=int(peak * (1 + IDLE_SHARE)) + IDLE_FLOOR - size)
        raw = np.empty(size + ALIGNMENT, np.uint8)
        address = raw.ctypes.data
        skip = -address % ALIGNMENT
        self._owned[address + skip] = raw
        self.held, self.peak_in_use = self.held + size, peak
        return raw[skip : skip + size], address + skip


pool = Pool()
