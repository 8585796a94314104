"""The card's allocator: first fit over banks that all keep the same addresses."""

import bisect
import heapq
import sys
from collections.abc import Iterable
from typing import NamedTuple
from weakref import ref

from ttml.device.card import pages
from ttml.device.card.cards import CARDS, Card
from ttml.device.card.pages import in_units
from ttml.device.tensor.buffer import Allocation
from ttml.device.tensor.layout import DRAM, BufferType
from ttml.device.tensor.spec import Spec

LARGEST_SHOWN = 5


class OutOfMemoryError(RuntimeError):
    """The card has no room for a tensor. Nothing was allocated, and the device can still be used."""


class Arena:
    """One kind of memory. Offsets are within a bank, upward in DRAM and downward in L1; totals are over all banks.

    It has no end, so that a model that does not fit can still be measured.
    """

    def __init__(self, place: BufferType, card: Card) -> None:
        self.banks = pages.banks(place, card)
        self.bank_capacity = pages.bank_capacity(place, card)
        self.capacity = self.banks * self.bank_capacity
        self.allocated = 0
        self._gaps = [(0, sys.maxsize)]

    @property
    def largest_free(self) -> int:
        return self.banks * max(0, *(min(stop, self.bank_capacity) - start for start, stop in self._gaps))

    @property
    def overflows(self) -> bool:
        return self._gaps[-1][0] > self.bank_capacity

    def take(self, size: int, enforce: bool) -> int | None:
        """The offset of the first gap that has room, or None if that would overflow and the limit is enforced."""
        gaps, at = self._gaps, 0
        for start, stop in gaps:  # the last always has room
            if stop - start >= size:
                break
            at += 1
        if enforce and start + size > self.bank_capacity:
            return None
        if start + size < stop:
            gaps[at] = start + size, stop
        else:
            del gaps[at]
        self.allocated += size * self.banks
        return start

    def give_back(self, offset: int, size: int) -> None:
        start, stop = offset, offset + size
        at = bisect.bisect(self._gaps, (start, stop))
        if self._gaps[at][0] == stop:
            stop = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, stop))
        self.allocated -= size * self.banks


class Region(NamedTuple):
    place: BufferType
    offset: int
    size: int  # in each bank


class Allocator:
    """One chip's DRAM and L1. The chips of a mesh allocate in step, so it stands for each of them."""

    def __init__(self, card: Card, held: Iterable[ref[Allocation]] = ()) -> None:
        self.card = card
        self.arenas = {place: Arena(place, card) for place in BufferType}
        self.regions: dict[ref[Allocation], Region] = {}
        for key in held:
            if allocation := key():
                self.allocate(key, allocation, enforce=False)

    def allocate(self, key: ref[Allocation], allocation: Allocation, enforce: bool) -> None:
        if size := pages.bank_bytes(spec := allocation.spec, self.card):
            if (offset := self.arenas[spec.place].take(size, enforce)) is None:
                raise OutOfMemoryError(self._refusal(allocation, size))
            self.regions[key] = tuple.__new__(Region, (spec.place, offset, size))  # half the cost of `Region(...)`

    def same_room(self, a: Spec, b: Spec) -> bool:
        return a is b or (a.place is b.place and pages.bank_bytes(a, self.card) == pages.bank_bytes(b, self.card))

    def free(self, key: ref[Allocation]) -> None:
        if region := self.regions.pop(key, None):
            self.arenas[region.place].give_back(region.offset, region.size)

    def _refusal(self, request: Allocation, size: int) -> str:
        place = request.spec.place
        arena = self.arenas[place]
        neighbours = ((each.size, key()) for key, each in self.regions.items() if each.place is place)
        largest = heapq.nlargest(LARGEST_SHOWN, neighbours, key=lambda each: each[0])
        larger = [f"{c.name} ({in_units(c.dram_bytes)})" for c in CARDS.values() if c.dram_bytes > self.card.dram_bytes]
        ways_out = [
            "use a smaller batch with gradient accumulation",
            "recompute activations (runner_type memory_efficient)",
            "after a forward pass that has no backward pass, call reset_graph(), or run it under no_grad",
            "use a narrower dtype",
            "shard the model over a mesh",
            *([f"name a larger card: {' or '.join(larger)}"] if larger else []),
        ]
        lines = [
            f"out of {place.name} on the {self.card.name}: {request} needs {in_units(size * arena.banks)}, "
            f"padded to {request.spec.padded_shape}, but {in_units(max(arena.capacity - arena.allocated, 0))} of "
            f"{in_units(arena.capacity)} is free and the largest free block is {in_units(arena.largest_free)}.",
            *(["The largest live tensors:"] if largest else []),
            *(f"  {in_units(size * arena.banks):>10}  {each}" for size, each in largest),
            f"Ways out: {'; '.join(ways_out) if place is DRAM else 'keep it in DRAM, with DRAM_MEMORY_CONFIG'}.",
        ]
        return "\n".join(lines)
