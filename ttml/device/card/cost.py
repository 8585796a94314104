"""An estimate of a program's time on the card, from the cycles and the bytes that it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ttml.device.card import pages
from ttml.device.card.cards import CARDS, Card
from ttml.device.card.program import Collective, Compute, Matmul, Program
from ttml.device.kernels.schedule import tile_grid
from ttml.device.numerics.compute import MathFidelity
from ttml.device.tensor.layout import DRAM, ceil_div
from ttml.device.tensor.spec import Spec


class Constants(NamedTuple):
    """All that is fitted, and to published matmul times alone. `benchmarks/cost_model.py` fits them again."""

    launch_seconds: float = 11.2e-6  # to start a program and drain it, under trace replay
    dram_efficiency: float = 0.73  # the share of peak bandwidth that interleaved pages reach
    product_stall_cycles: float = 1.9  # lost on each product of two tiles
    feed_words: float = 1.06  # words of operand that reach the matrix engine each cycle


FITTED = Constants()

PHASE_CYCLES = 16  # for one fidelity phase of a product of two tiles
VECTOR_CYCLES = 32  # for one instruction over a tile, on 32 lanes

# Tenstorrent's fit for an all-reduce along a line of Wormhole chips. Other cards scale it by their links' figures.
COLLECTIVE_START_SECONDS = 9.07e-6
COLLECTIVE_STEP_SECONDS = 5.82e-6
LINE_BANDWIDTH, PAIR_BANDWIDTH = 10.9e9, 7.4e9


@dataclass(frozen=True)
class Cost:
    """Reading and computing overlap. Results are written once they are complete."""

    launch: float
    compute: float = 0.0
    reading: float = 0.0
    writing: float = 0.0
    link: float = 0.0

    @property
    def seconds(self) -> float:
        return self.launch + max(self.compute, self.reading) + self.writing + self.link

    @property
    def bound(self) -> str:
        dram = self.reading + self.writing
        parts = {"compute": self.compute, "DRAM": dram, "link": self.link, "dispatch": self.launch}
        return max(parts, key=parts.__getitem__)


def _dram_bytes(specs: tuple[Spec, ...], card: Card) -> int:
    return sum(pages.stored_bytes(spec.compact(), card) for spec in specs if spec.place is DRAM)


def _dram_seconds(count: int, card: Card, constants: Constants) -> float:
    return count / (card.dram_bandwidth * constants.dram_efficiency)


def reread_bytes(program: Program) -> int | None:
    """What a program reads, if that is not each input once."""
    return program.tiles_read and program.tiles_read * pages.TILE_BYTES[program.inputs[0].dtype]


def _product_cycles(program: Program, fidelity: MathFidelity, card: Card, constants: Constants) -> float:
    """For one product of two tiles."""
    multiplying = PHASE_CYCLES * fidelity.value + constants.product_stall_cycles
    feeding = max(pages.TILE_BYTES[spec.dtype] for spec in program.inputs[:2]) / card.word_bytes
    return float(max(multiplying, feeding / constants.feed_words))


def _matmul_cycles(program: Program, work: Matmul, card: Card, constants: Constants) -> float:
    """For the busiest core, with the output cut into a block for each core, or into strips if that is more even."""
    rows, columns = tile_grid(work.shape)
    cuts = ((card.grid.y, card.grid.x), (card.cores, 1), (1, card.cores))
    tiles = min(ceil_div(rows, down) * ceil_div(columns, across) for down, across in cuts)
    return tiles * work.depth * _product_cycles(program, work.fidelity, card, constants)


def _compute_cycles(program: Program, work: Compute, card: Card, constants: Constants) -> float:
    """For the busiest core."""
    tiles = math.prod(tile_grid(program.extent))
    units = tiles if program.units is None else program.units
    each_tile = work.vector_passes * VECTOR_CYCLES
    if work.tile_products:
        each_tile += work.tile_products * _product_cycles(program, MathFidelity.HiFi4, card, constants)
    return ceil_div(units, card.cores) * tiles / max(units, 1) * each_tile


def _collective(program: Program, work: Collective, card: Card, constants: Constants) -> Cost:
    if not work.laps:
        moving = _dram_seconds(_dram_bytes(program.outputs, card), card, constants)
        return Cost(constants.launch_seconds, reading=moving, writing=moving)
    if card.link_bandwidth is None:
        raise ValueError(f"the {card.name} has no Ethernet links, so {program.name} has no time on it; use the p150")
    fitted_on = CARDS["n150"]
    faster = card.link_bandwidth / (fitted_on.link_bandwidth or math.nan)
    bandwidth = (PAIR_BANDWIDTH if work.chips == 2 else LINE_BANDWIDTH) * faster
    whole = max(pages.stored_bytes(spec, card) for spec in (*program.inputs, *program.outputs))
    step = COLLECTIVE_STEP_SECONDS / 2 * card.hop_seconds / fitted_on.hop_seconds + whole / work.chips / bandwidth
    return Cost(COLLECTIVE_START_SECONDS, link=work.laps * (work.chips - 1) * step)


def estimate(program: Program, card: Card, constants: Constants = FITTED) -> Cost:
    work = program.work
    if isinstance(work, Collective):
        return _collective(program, work, card, constants)
    if isinstance(work, Matmul):
        cycles = _matmul_cycles(program, work, card, constants)
    else:
        cycles = _compute_cycles(program, work, card, constants)
    traffic = reread_bytes(program) or _dram_bytes(program.inputs, card), _dram_bytes(program.outputs, card)
    return Cost(constants.launch_seconds, cycles / card.clock, *(_dram_seconds(n, card, constants) for n in traffic))
