"""The card's allocator: first fit over banks that all keep the same addresses."""

import bisect
import heapq
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ttml.device.card import pages, scopes
from ttml.device.card.cards import CARDS, Card
from ttml.device.card.pages import in_units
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

    def first_fit(self, size: int) -> int:
        return next(start for start, stop in self._gaps if stop - start >= size)

    def take(self, offset: int, size: int) -> None:
        at = bisect.bisect(self._gaps, (offset, 0))
        stop = self._gaps[at][1]
        self._gaps[at : at + 1] = [(offset + size, stop)] if offset + size < stop else []
        self.allocated += size * self.banks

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


@dataclass(slots=True)
class Allocation:
    spec: Spec
    offset: int
    size: int  # in each bank
    module: str
    program: str = ""  # the last that wrote it

    def __str__(self) -> str:
        origin = f" from {self.program}" * bool(self.program) + f" in {self.module}" * bool(self.module)
        return f"{self.spec.dtype.name} {self.spec.shape}{origin}"


class Allocator:
    """One chip's DRAM and L1. The chips of a mesh allocate in step, so it stands for each of them."""

    def __init__(self, card: Card, live: Mapping[int, Spec]) -> None:
        self.card = card
        self.arenas = {place: Arena(place, card) for place in BufferType}
        self.allocations: dict[int, Allocation] = {}
        for key, spec in list(live.items()):
            self.allocate(key, spec, enforce=False)

    def find_room(self, spec: Spec, enforce: bool) -> Allocation:
        arena, size = self.arenas[spec.place], pages.bank_bytes(spec, self.card)
        allocation = Allocation(spec, arena.first_fit(size), size, scopes.current.path)
        if enforce and size and allocation.offset + size > arena.bank_capacity:
            raise OutOfMemoryError(self._refusal(allocation))
        return allocation

    def allocate(self, key: int, spec: Spec, enforce: bool) -> None:
        allocation = self.find_room(spec, enforce)
        if allocation.size:
            self.arenas[spec.place].take(allocation.offset, allocation.size)
            self.allocations[key] = allocation

    def hand_over(self, old: int, new: int, spec: Spec) -> bool:
        """Give buffer `new` the room of `old`, if that is the room that it needs."""
        room = self.allocations.get(old)
        if not room or (room.spec.place, room.size) != (spec.place, pages.bank_bytes(spec, self.card)):
            return False
        self.allocations[new] = replace(self.allocations.pop(old), spec=spec)
        return True

    def free(self, key: int) -> None:
        if allocation := self.allocations.pop(key, None):
            self.arenas[allocation.spec.place].give_back(allocation.offset, allocation.size)

    def _refusal(self, request: Allocation) -> str:
        place = request.spec.place
        arena = self.arenas[place]
        neighbours = (each for each in self.allocations.values() if each.spec.place is place)
        largest = heapq.nlargest(LARGEST_SHOWN, neighbours, key=lambda each: each.size)
        larger = [f"{c.name} ({in_units(c.dram_bytes)})" for c in CARDS.values() if c.dram_bytes > self.card.dram_bytes]
        ways_out = [
            "use a smaller batch with gradient accumulation",
            "recompute activations (runner_type memory_efficient)",
            "use a narrower dtype",
            "shard the model over a mesh",
            *([f"name a larger card: {' or '.join(larger)}"] if larger else []),
        ]
        lines = [
            f"out of {place.name} on the {self.card.name}: {request} needs {in_units(request.size * arena.banks)}, "
            f"padded to {request.spec.padded_shape}, but {in_units(max(arena.capacity - arena.allocated, 0))} of "
            f"{in_units(arena.capacity)} is free and the largest free block is {in_units(arena.largest_free)}.",
            *(["The largest live tensors:"] if largest else []),
            *(f"  {in_units(each.size * arena.banks):>10}  {each}" for each in largest),
            f"Ways out: {'; '.join(ways_out) if place is DRAM else 'keep it in DRAM, with DRAM_MEMORY_CONFIG'}.",
        ]
        return "\n".join(lines)
