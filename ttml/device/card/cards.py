"""Tenstorrent's cards, as data. Figures are for one chip; docs/card.md gives their sources."""

from dataclasses import dataclass, replace

from ttml.device import settings
from ttml.device.numerics.hardware import CHIPS
from ttml.device.numerics.hardware import Arch as Arch
from ttml.device.numerics.hardware import Grid as Grid

GIB = 1 << 30
FLOP_PER_CYCLE = 4096  # an (8x16) @ (16x16) product


@dataclass(frozen=True, eq=False)
class Card:
    name: str
    arch: Arch
    grid: Grid  # the cores that ops may use
    l1_allocatable_bytes: int  # on each core
    clock: float  # cycles a second
    dram_banks: int
    dram_bank_bytes: int
    word_bytes: int  # of the network on the chip; pages in DRAM are aligned to it
    dram_bandwidth: float  # bytes a second
    link_bandwidth: float | None  # of one Ethernet link, each way
    hop_seconds: float
    dispatch_seconds: float  # the host's cost of one call, without trace replay
    chips: int = 1

    @property
    def cores(self) -> int:
        return self.grid.x * self.grid.y

    @property
    def dram_bytes(self) -> int:
        return self.dram_banks * self.dram_bank_bytes

    def peak_flops(self, phases: int = 4) -> float:
        """Of the matrix engines, at the fidelity that takes `phases` passes."""
        return self.cores * self.clock * FLOP_PER_CYCLE / phases


_N150 = Card(
    "n150",
    *CHIPS["n150"],
    clock=1e9,
    dram_banks=12,
    dram_bank_bytes=GIB,
    word_bytes=32,
    dram_bandwidth=288e9,
    link_bandwidth=12.5e9,
    hop_seconds=711e-9,
    dispatch_seconds=48e-6,
)
_P150 = Card(
    "p150",
    *CHIPS["p150"],
    clock=1.35e9,
    dram_banks=8,
    dram_bank_bytes=4 * GIB,
    word_bytes=64,
    dram_bandwidth=512e9,
    link_bandwidth=50e9,
    hop_seconds=515e-9,
    dispatch_seconds=21e-6,
)
_N300 = replace(_N150, name="n300", grid=CHIPS["n300"].grid, chips=2)
_P100A = replace(_P150, name="p100a", dram_banks=7, dram_bandwidth=448e9, link_bandwidth=None)

CARDS = {card.name: card for card in (_N150, _N300, _P100A, _P150)}


def current() -> Card:
    """The card that programs are planned for."""
    return CARDS[settings.current().card or "n150"]
