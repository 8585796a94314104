"""An estimate of a program's time on the card, from the cycles and the bytes that it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ttml.device.card import pages
from ttml.device.card.cards import CARDS, Card
from ttml.device.card.schedule import plan_tiles
from ttml.device.kernels.jobs import KernelJob, MatmulJob
from ttml.device.kernels.tracing import Graph
from ttml.device.ops.collectives import CollectiveJob
from ttml.device.runtime.program import Program
from ttml.device.tensor.layout import DRAM, TILE_SIDE, ceil_div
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
SERIES_INSTRUCTIONS = 8  # our guess for the functions below, which the vector unit must approximate
SERIES = {"divide", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"}
FREE = {"input", "constant", "width", "cast", "view"}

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


def _dram_seconds(specs: tuple[Spec, ...], card: Card, constants: Constants) -> float:
    count = sum(pages.stored_bytes(spec.compact(), card) for spec in specs if spec.place is DRAM)
    return count / (card.dram_bandwidth * constants.dram_efficiency)


def _matmul_cycles(program: Program, job: MatmulJob, card: Card, constants: Constants) -> float:
    """For the busiest core, with the output cut into a block for each core, or into strips if that is more even."""
    plan = plan_tiles(job.out.shape, program.float32_dst)
    rows, columns = plan.tile_rows, plan.tile_columns
    cuts = ((card.grid.y, card.grid.x), (card.cores, 1), (1, card.cores))
    tiles = min(ceil_div(rows, down) * ceil_div(columns, across) for down, across in cuts)
    # A weight's gradient sums over batches that the host has merged, and that the card pads one by one.
    left_tiles = plan_tiles(program.inputs[0].shape, False).tiles
    depth = max(ceil_div(job.a.shape[-1], TILE_SIDE), left_tiles // max(rows, 1))
    multiplying = PHASE_CYCLES * job.config.math_fidelity.value + constants.product_stall_cycles
    feeding = max(pages.TILE_BYTES[job.a.dtype], pages.TILE_BYTES[job.b.dtype]) / card.word_bytes
    return tiles * depth * max(multiplying, feeding / constants.feed_words)


def _instructions(graph: Graph) -> int:
    working = (node for node in graph.nodes if node.op not in FREE and any(arg.wide for arg in node.args))
    return sum(SERIES_INSTRUCTIONS if node.op in SERIES else 1 for node in working)


def _collective(program: Program, job: CollectiveJob, card: Card, constants: Constants) -> Cost:
    if not job.laps:
        moving = _dram_seconds(program.outputs, card, constants)
        return Cost(constants.launch_seconds, reading=moving, writing=moving)
    if card.link_bandwidth is None:
        raise ValueError(f"the {card.name} has no Ethernet links, so {program.name} has no time on it; use the p150")
    fitted_on = CARDS["n150"]
    faster = card.link_bandwidth / (fitted_on.link_bandwidth or math.nan)
    bandwidth = (PAIR_BANDWIDTH if job.chips == 2 else LINE_BANDWIDTH) * faster
    whole = max(pages.stored_bytes(spec, card) for spec in (*program.inputs, *program.outputs))
    step = COLLECTIVE_STEP_SECONDS / 2 * card.hop_seconds / fitted_on.hop_seconds + whole / job.chips / bandwidth
    return Cost(COLLECTIVE_START_SECONDS, link=job.laps * (job.chips - 1) * step)


def estimate(program: Program, card: Card, constants: Constants = FITTED) -> Cost:
    job = program.job
    if isinstance(job, CollectiveJob):
        return _collective(program, job, card, constants)
    if isinstance(job, MatmulJob):
        cycles = _matmul_cycles(program, job, card, constants)
    else:
        instructions = _instructions(job.graph) if isinstance(job, KernelJob) else 1
        cycles = program.plan.tiles_per_core * instructions * VECTOR_CYCLES
    reading, writing = (_dram_seconds(specs, card, constants) for specs in (program.inputs, program.outputs))
    return Cost(constants.launch_seconds, cycles / card.clock, reading, writing)
