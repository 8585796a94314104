"""What a program asks of the card: how it is split over the cores, and what the busiest one does. Nothing is fitted."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ttml.device.card import pages
from ttml.device.card.cards import Arch, Card
from ttml.device.card.program import EXP_CYCLES, Attention, Collective, Compute, Matmul, Program, tile_count
from ttml.device.kernels.schedule import tile_grid
from ttml.device.numerics.compute import MathFidelity
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.tensor.layout import DRAM, ceil_div
from ttml.device.tensor.spec import Spec

PHASE_CYCLES = 16  # for one fidelity phase of a product of two tiles
NARROW = 9  # an output with sides in this ratio is cut into strips
BLOCK_SIDE = 16  # by default, so is one whose shorter side has no more tiles than this
STEP_TILES = 4  # along K, in one step of a product that is cut into blocks


class Demand(NamedTuple):
    """Counts are the busiest core's, and bytes the whole chip's."""

    cores: int
    clock: float
    dram_bandwidth: float
    is_wormhole: bool
    read_bytes: int  # from DRAM
    written_bytes: int
    passes: float = 0
    function_cycles: float = 0
    round_trips: float = 0
    serial: bool = False
    products: float = 0  # of two tiles
    product_cycles: float = 0  # that the matrix engine needs for each
    tile_words: float = 0  # of the network, in an operand's tile
    steps: float = 0  # along K; only a matmul has any
    broadcast_words: float = 0  # that a sending core reads and passes on
    spills: float = 0  # of a float32 tile of partial sums to L1


def dram_bytes(specs: Sequence[Spec], card: Card) -> int:
    return sum(pages.stored_bytes(spec.compact(), card) for spec in specs if spec.place is DRAM)


def of(program: Program, card: Card) -> Demand:
    work, tiles = program.work, tile_count(program.extent)
    units = tiles if program.units is None else program.units
    read, written = dram_bytes(program.inputs, card), dram_bytes(program.outputs, card)
    chip = card.clock, card.dram_bandwidth, card.arch is Arch.WORMHOLE_B0
    demand = Demand(min(units, card.cores), *chip, read, written)
    if isinstance(work, Collective) or not (tiles and units):
        return demand
    if isinstance(work, Compute):
        if program.tiles_read is not None:
            demand = demand._replace(read_bytes=program.tiles_read * pages.TILE_BYTES[program.inputs[0].dtype])
        busiest = ceil_div(units, card.cores) * (program.largest_unit or tiles / units)
        passes, cycles, trips = (busiest * each for each in work[:3])
        return demand._replace(passes=passes, function_cycles=cycles, round_trips=trips, serial=work.serial)
    tile_bytes = max(pages.TILE_BYTES[spec.dtype] for spec in program.inputs[:2])
    demand = demand._replace(tile_words=tile_bytes / card.word_bytes)
    if isinstance(work, Matmul):
        return _matmul(demand, program, work, card, tile_bytes)
    return _attention(demand, work, units, card, tile_bytes)


def _divisors(number: int) -> set[int]:
    return {each for low in range(1, math.isqrt(number) + 1) if not number % low for each in (low, number // low)}


def _cut(rows: int, columns: int, depth: int, card: Card, grid_given: bool) -> tuple[int, int, int]:
    """ttnn's choice of a core's share of the output, and of the tiles of K in a step. K is never split over cores.

    It has one rule for when it is given the grid, as by tt-train, and another for its default settings.
    """
    short, long = sorted((rows, columns))
    in_strips = long >= NARROW * short or min(short, depth) == 1
    if grid_given:
        step = ceil_div(depth, card.cores) if in_strips else STEP_TILES
    else:
        in_strips = in_strips or short <= BLOCK_SIDE < long
        step = 2 if in_strips else 1 if depth % card.grid.x else depth // card.grid.x
    if not in_strips:
        share = ceil_div(rows, card.grid.y), ceil_div(columns, card.grid.x)
    elif rows > columns:
        share = ceil_div(rows, card.cores), columns
    else:
        share = rows, ceil_div(columns, card.cores)
    return *share, max(each for each in _divisors(depth) if each <= step)


def _matmul(demand: Demand, program: Program, work: Matmul, card: Card, tile_bytes: int) -> Demand:
    (rows, columns), depth, batches = tile_grid(work.shape), max(work.depth, 1), work.batches
    rows //= batches
    result_bytes = pages.TILE_BYTES[program.outputs[0].dtype] + program.float32_dst * pages.TILE_BYTES[FLOAT32]

    def fits(height: int, width: int, step: int) -> bool:  # operands are double-buffered
        return height * width * result_bytes + 2 * step * (height + width) * tile_bytes < card.l1_allocatable_bytes

    if batches > 1 and fits(rows, columns, 1):  # each core takes whole matrices
        down, across, step, cores, turns = rows, columns, 1, min(batches, card.cores), ceil_div(batches, card.cores)
    else:
        down, across, step = _cut(rows, columns, depth, card, work.grid_given)
        cores, turns = ceil_div(rows, down) * ceil_div(columns, across), batches
    # A share that is too large for L1 is made in pieces, each of which reads its operands again.
    pieces = (each for each in itertools.product(_divisors(down), _divisors(across)) if fits(*each, step))
    height, width = max(pieces, key=lambda piece: (math.prod(piece), min(piece), piece), default=(1, 1))
    steps = turns * (down // height) * (across // width) * depth // step
    left, right = (dram_bytes([spec], card) for spec in program.inputs[:2])
    return demand._replace(
        cores=cores,
        read_bytes=demand.read_bytes + left * (across // width - 1) + right * (down // height - 1),
        passes=steps * height * step * work.transposes_left,
        products=turns * down * across * depth,
        product_cycles=PHASE_CYCLES * work.fidelity.value,
        steps=steps,
        broadcast_words=2 * steps * step * max(height, width) * demand.tile_words,
        spills=steps * height * width * program.float32_dst,
    )


def _busiest_scores(seen: Sequence[int], units: int, causal: bool, cores: int) -> int:
    """`seen` has the tiles of scores in each row of one head, and `units` such rows are dealt over the cores."""
    if causal and not len(seen) % 2 and units >= 2 * cores:  # in couples of an early and a late row
        return ceil_div(units // 2, cores) * (seen[0] + seen[-1])
    (each, spare), before = divmod(units, cores), [0, *itertools.accumulate(seen)]
    starts = (divmod(core * each + min(core, spare), len(seen)) for core in range(cores + 1))
    totals = [heads * before[-1] + before[row] for heads, row in starts]
    return max(stop - start for start, stop in itertools.pairwise(totals))


def _attention(demand: Demand, work: Attention, units: int, card: Card, tile_bytes: int) -> Demand:
    """For each tile of scores, a core reads a row of two operands again, with any mask and statistics."""
    ahead, width = work.across if work.ahead is None else work.ahead, work.width
    if work.sweep == "keys":
        seen = [min(max(work.down - column + ahead, 0), work.down) for column in range(work.across)]
    else:
        seen = [min(max(row + 1 + ahead, 0), work.across) for row in range(work.down)]
    scores = work.heads * sum(seen)
    busiest = _busiest_scores(seen, units, work.ahead is not None, card.cores) * work.heads * len(seen) / units
    products, passes, statistics = {
        "forward": (2 * width, 7 + width, 0),
        "queries": (3 * width, 9 + width, 0),
        "keys": (4 * width, 13 + 2 * width, 2),
    }[work.sweep]
    exact_exp = demand.is_wormhole  # Blackhole's is a short bfloat16 formula, of about four passes
    return demand._replace(
        read_bytes=scores * (2 * width + work.masked + statistics) * tile_bytes,
        passes=busiest * (passes + 5 * work.masked + 4 * (not exact_exp)),
        function_cycles=busiest * EXP_CYCLES * exact_exp,
        round_trips=busiest * (2 + work.masked + statistics),
        products=busiest * products,
        product_cycles=PHASE_CYCLES * MathFidelity.HiFi4.value,
    )
