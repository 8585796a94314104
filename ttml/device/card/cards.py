"""Tenstorrent's cards, as data. Figures are for one chip; docs/card.md gives their sources."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from ttml.device.runtime import settings

GIB = 1 << 30
FLOP_PER_CYCLE = 4096  # an (8x16) @ (16x16) product


class Arch(Enum):
    WORMHOLE_B0 = "wormhole_b0"
    BLACKHOLE = "blackhole"


class Grid(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Card:
    name: str
    arch: Arch
    grid: Grid  # the cores that ops may use
    clock: float  # cycles a second
    l1_allocatable_bytes: int  # on each core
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
    Arch.WORMHOLE_B0,
    Grid(8, 8),
    clock=1e9,
    l1_allocatable_bytes=1_393_312,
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
    Arch.BLACKHOLE,
    Grid(11, 10),
    clock=1.35e9,
    l1_allocatable_bytes=1_461_120,
    dram_banks=8,
    dram_bank_bytes=4 * GIB,
    word_bytes=64,
    dram_bandwidth=512e9,
    link_bandwidth=50e9,
    hop_seconds=515e-9,
    dispatch_seconds=21e-6,
)
_N300 = replace(_N150, name="n300", grid=Grid(8, 7), chips=2)
_P100A = replace(_P150, name="p100a", dram_banks=7, dram_bandwidth=448e9, link_bandwidth=None)

CARDS = {card.name: card for card in (_N150, _N300, _P100A, _P150)}


def current() -> Card:
    """The card that programs are planned for."""
    return CARDS[settings.current().card or "n150"]


def is_enforced() -> bool:
    """Whether running out of the card's memory is an error, or is only reported."""
    chosen = settings.current()
    return chosen.card is not None or chosen.numerics == "hardware"
