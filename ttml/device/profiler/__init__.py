"""A record of the programs that were launched, and of what they would cost on the card."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttml.device.card import cards, cost, demand, pages, scopes
from ttml.device.card.allocator import Allocator
from ttml.device.card.cards import Card
from ttml.device.card.program import Program
from ttml.device.kernels.schedule import schedule_tiles
from ttml.device.profiler import pictures, reports
from ttml.device.profiler.advice import Advice, advise
from ttml.device.runtime.context import current_device
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import DRAM, L1


class Launched(NamedTuple):
    """One card program, on one chip."""

    name: str
    tiles: int
    blocks: int  # DST blocks in one row of tiles
    cores: int
    passes: int  # how often the busiest core fills DST
    bytes: int  # read and written
    padding: float  # the share of those bytes that is not data
    seconds: float
    bound: str  # compute, DRAM, latency, link or dispatch
    basis: str  # what `seconds` rests on: measured, source or default
    program: Program
    module: str
    is_backward: bool
    dram_bytes: int  # in use as it ends


@planner
def _figures(program: Program) -> tuple[Any, ...]:
    """The fields of `Launched` that are the same at each launch."""
    card = cards.current()
    need, estimate = demand.of(program, card), cost.estimate(program, card)
    tiles = schedule_tiles(program.extent, program.float32_dst, need.cores)
    specs = [spec.compact() for spec in (*program.inputs, *program.outputs)]
    stored = sum(pages.stored_bytes(spec, card) for spec in specs)
    data = sum(spec.size * pages.TILE_BYTES[spec.dtype] for spec in specs) / pages.TILE_VALUES
    read_again = need.read_bytes - demand.dram_bytes(program.inputs, card)
    traffic = stored + read_again, 1 - data / stored if stored else 0.0
    schedule = (tiles.tiles, tiles.blocks, tiles.cores, tiles.passes)
    return (program.name, *schedule, *traffic, estimate.seconds, estimate.bound, program.basis, program)


@dataclass(eq=False)
class Profile:
    """Times are estimates. Memory is one chip's, and counts tensors that were there before the profile began."""

    card: Card
    chips: int = 1
    programs: list[Launched] = field(default_factory=list, repr=False)
    peak_dram_bytes: int = 0
    peak_l1_bytes: int = 0  # over all cores
    fits: bool = True
    _dram_bytes: int = field(default=0, repr=False)

    @property
    def seconds(self) -> float:
        """The device's time, as under trace replay."""
        return math.fsum(program.seconds for program in self.programs)

    @property
    def host_seconds(self) -> float:
        """The host's time to dispatch the programs without a trace. It overlaps with the device's."""
        return len(self.programs) * self.card.dispatch_seconds

    @property
    def wall_seconds(self) -> float:
        """The untraced step, as a script would time it."""
        return cost.wall_seconds([program.seconds for program in self.programs], self.card)

    def advice(self) -> list[Advice]:
        """The few changes that would save most, each with its saving."""
        return advise(self)

    def table(self, by: str = "op") -> str:
        """Time and traffic by `op`, `module` or `program`."""
        return reports.table(self, by)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto opens."""
        reports.save_trace(self, path)

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Draw memory over the step and time by op. Needs the [plot] extra."""
        pictures.save_plot(self, path)

    def __str__(self) -> str:
        return f"{self.table()}\n\n{reports.summary(self)}"

    def _repr_html_(self) -> str:
        return reports.as_html(self)

    def record(self, program: Program, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        scope = scopes.thread.current
        fields = *_figures(program), scope.path, scope.is_backward, self._dram_bytes
        self.programs.append(tuple.__new__(Launched, fields))

    def watch(self, memory: Allocator) -> None:
        dram, l1 = memory.arenas[DRAM], memory.arenas[L1]
        self.card, self._dram_bytes = memory.card, dram.allocated
        if dram.allocated > self.peak_dram_bytes:
            self.peak_dram_bytes = dram.allocated
        if l1.allocated > self.peak_l1_bytes:
            self.peak_l1_bytes = l1.allocated
        if dram.overflows or (l1.allocated and l1.overflows):
            self.fits = False
        if current_device.mesh:
            self.chips = max(self.chips, current_device.mesh.num_devices())


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the programs launched inside a `with` block."""
    result = Profile(cards.current())
    with current_device.watching(result.record, result.watch):
        yield result
