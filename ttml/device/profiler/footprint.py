"""Watching the card's memory, under tt-train's names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ttml.device.card.allocator import Allocator
from ttml.device.card.pages import in_units
from ttml.device.runtime.context import current_device
from ttml.device.tensor.layout import DRAM


@dataclass
class DramFootprint:
    """One chip's DRAM over a `with` block, counting tensors that were there before it."""

    arena_bytes: int
    min_largest_free_bytes: int
    peak_allocated_bytes: int = 0
    reserved_bytes: int = 0  # firmware's share of DRAM is not simulated

    def update(self, memory: Allocator) -> None:
        arena = memory.arenas[DRAM]
        self.peak_allocated_bytes = max(self.peak_allocated_bytes, arena.allocated)
        self.min_largest_free_bytes = min(self.min_largest_free_bytes, arena.largest_free)


@contextmanager
def track_dram_footprint() -> Iterator[DramFootprint]:
    capacity = current_device.ledger.allocator().arenas[DRAM].capacity
    footprint = DramFootprint(capacity, capacity)
    with current_device.watching(memory=footprint.update):
        yield footprint


@dataclass
class DramUsage:
    """Bytes in one stretch of a capture. `peak` is above the level at which the stretch began."""

    peak: int = 0
    total_allocations: int = 0
    total_deallocations: int = 0

    @property
    def net(self) -> int:
        return self.total_allocations - self.total_deallocations


class Capture:
    """A capture in progress. As a `with` block it ends itself, unless it was released."""

    def __init__(self) -> None:
        self.usage = DramUsage()
        self._level = current_device.ledger.allocator().arenas[DRAM].allocated
        self._released = False
        self.watching = ExitStack()
        self.watching.enter_context(current_device.watching(memory=self._update))

    def _update(self, memory: Allocator) -> None:
        level = memory.arenas[DRAM].allocated
        change, self._level = level - self._level, level
        self.usage.total_allocations += max(change, 0)
        self.usage.total_deallocations += max(-change, 0)
        self.usage.peak = max(self.usage.peak, self.usage.net)

    def release(self) -> None:
        """Leave the capture to be ended by `end_capture`."""
        self._released = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._released and MemoryUsageTracker.capture is self:
            MemoryUsageTracker.end_capture()


class MemoryUsageTracker:
    """DRAM use between named snapshots."""

    capture: ClassVar[Capture | None] = None
    _stretches: ClassVar[dict[str, DramUsage]] = {}

    @classmethod
    def begin_capture(cls, mode: Any = None) -> Capture:
        """`mode` is accepted for tt-train's sake; to measure without computing, use `device.dry_run()`."""
        if cls.capture is not None:
            raise RuntimeError("begin_capture: a capture is already running; call end_capture() first")
        cls.capture = Capture()
        return cls.capture

    @classmethod
    def snapshot(cls, name: str) -> None:
        """Close the stretch since the last snapshot under `name`, and start another."""
        if cls.capture is None:
            raise RuntimeError(f"snapshot {name!r}: no capture is running; call begin_capture() first")
        current_device.ledger.allocator()
        cls._stretches[name], cls.capture.usage = cls.capture.usage, DramUsage()

    @classmethod
    def end_capture(cls, name: str = "END_TRACE") -> None:
        """As in tt-train, it does nothing if no capture is running."""
        if cls.capture is not None:
            cls.snapshot(name)
            cls._stop()

    @classmethod
    def get_dram_usage(cls, name: str = "END_TRACE") -> DramUsage:
        if name not in cls._stretches:
            raise ValueError(f"get_dram_usage: there is no snapshot {name!r}; there are {list(cls._stretches)}")
        return cls._stretches[name]

    @classmethod
    def get_dram_usage_all(cls) -> list[tuple[str, DramUsage]]:
        return list(cls._stretches.items())

    @classmethod
    def get_trace_names(cls) -> list[str]:
        return list(cls._stretches)

    @classmethod
    def print_memory_usage(cls) -> None:
        width = max(map(len, ["snapshot", *cls._stretches]))
        print("snapshot".ljust(width), *(f"{title:>12}" for title in ("peak", "allocated", "freed", "net")))
        for name, usage in cls._stretches.items():
            counts = (usage.peak, usage.total_allocations, usage.total_deallocations, usage.net)
            print(name.ljust(width), *(f"{in_units(count):>12}" for count in counts))

    @classmethod
    def clear(cls) -> None:
        cls._stop()
        cls._stretches.clear()

    @classmethod
    def _stop(cls) -> None:
        if cls.capture is not None:
            cls.capture.watching.close()
        cls.capture = None
