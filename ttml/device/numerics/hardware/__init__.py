"""The arithmetic of the card's matrix engine, as kernels that every engine runs.

The rules follow tt-isa-documentation (SrcASrcB.md, MVMUL.md) and were checked against ttnn on ttsim, not on silicon.
"""

from enum import Enum
from typing import NamedTuple


class Arch(Enum):
    WORMHOLE_B0 = "wormhole_b0"
    BLACKHOLE = "blackhole"


class Grid(NamedTuple):
    x: int
    y: int


class Chip(NamedTuple):
    """What decides a card's results: its arithmetic, and how work is cut. `card.cards` adds memory and speed."""

    arch: Arch
    grid: Grid  # the cores that ops may use
    l1_allocatable_bytes: int  # on each core


CHIPS = {
    "n150": Chip(Arch.WORMHOLE_B0, Grid(8, 8), 1_393_312),
    "n300": Chip(Arch.WORMHOLE_B0, Grid(8, 7), 1_393_312),
    "p100a": Chip(Arch.BLACKHOLE, Grid(11, 10), 1_461_120),
    "p150": Chip(Arch.BLACKHOLE, Grid(11, 10), 1_461_120),
}
