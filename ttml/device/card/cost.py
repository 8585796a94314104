"""An estimate of time on the card, from what programs demand of it and a few constants of the machine."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ttml.device.card import demand, pages
from ttml.device.card.cards import CARDS, Card
from ttml.device.card.demand import Demand
from ttml.device.card.program import Collective, Program
from ttml.device.numerics.dtypes import Array


class Constants(NamedTuple):
    """All that is fitted. None belongs to a model or a shape; `benchmarks/cost_model.py` fits them again."""

    matmul_start_seconds: float = 5.8e-6  # to set up a matmul's broadcasts, and to drain them
    dram_efficiency: float = 0.762  # the share of peak bandwidth that interleaved pages reach
    round_trip_cycles: float = 650  # for a core to read or write DRAM, if it waits
    pass_cycles: float = 132  # for one operation on a tile
    overlap_loss: float = 0.332  # the share of the lesser of computing and moving data that the greater does not hide
    blackhole_stall_cycles: float = 2.46  # lost on each product of two tiles
    wormhole_stall_cycles: float = 7.27
    feed_words: float = 1.05  # words of operand that reach the matrix engine each cycle
    step_cycles: float = 1100  # for the cores of a matmul to pass on one step's operands
    spill_cycles: float = 61.7  # to add a float32 tile to its partial sums in L1
    gap_share: float = 0.058  # that the device idles in an untraced step, beside the time that it works


FITTED = Constants()
STEP_ERROR = 0.04, 0.08  # the median and the worst, over published steps that were each left out of the fit

# Tenstorrent's fit for an all-reduce along a line of Wormhole chips. Other cards scale it by their links' figures.
COLLECTIVE_START_SECONDS = 9.07e-6
COLLECTIVE_STEP_SECONDS = 5.82e-6
LINE_BANDWIDTH, PAIR_BANDWIDTH = 10.9e9, 7.4e9


class Cost(NamedTuple):
    seconds: Any  # each is an array if the demand's fields are
    dispatch: Any
    compute: Any = 0.0
    dram: Any = 0.0
    latency: Any = 0.0
    link: Any = 0.0

    @property
    def bound(self) -> str:
        """The largest part."""
        parts = dict(zip(("dispatch", "compute", "DRAM", "latency", "link"), self[1:], strict=True))
        return max(parts, key=parts.__getitem__)


def price(need: Demand, constants: Constants = FITTED) -> Cost:
    """A kernel streams tiles through its cores. A matmul writes its results only once they are complete."""
    stall = np.where(need.is_wormhole, constants.wormhole_stall_cycles, constants.blackhole_stall_cycles)
    multiplying, feeding = need.product_cycles + stall, need.tile_words / constants.feed_words
    cycles = need.products * np.maximum(multiplying, feeding) + need.spills * constants.spill_cycles
    compute = (cycles + need.passes * constants.pass_cycles + need.function_cycles) / need.clock
    waits = need.round_trips * constants.round_trip_cycles + need.steps * constants.step_cycles + need.broadcast_words
    latency, bandwidth = waits / need.clock, need.dram_bandwidth * constants.dram_efficiency
    reading, writing = need.read_bytes / bandwidth, need.written_bytes / bandwidth

    moving, hidden = np.maximum(latency, reading + writing), np.where(need.serial, 0, 1 - constants.overlap_loss)
    streaming = compute + moving - hidden * np.minimum(compute, moving)
    stepping = np.maximum(compute, np.maximum(latency, reading)) + writing
    first_and_last = 2 * constants.round_trip_cycles / need.clock  # nothing hides the first read or the last write
    start = first_and_last + (need.steps > 0) * constants.matmul_start_seconds
    return Cost(start + np.where(need.steps > 0, stepping, streaming), start, compute, reading + writing, latency)


def _exchange(program: Program, work: Collective, card: Card) -> Cost:
    if card.link_bandwidth is None:
        raise ValueError(f"the {card.name} has no Ethernet links, so {program.name} has no time on it; use the p150")
    fitted_on = CARDS["n150"]
    faster = card.link_bandwidth / (fitted_on.link_bandwidth or math.nan)
    bandwidth = (PAIR_BANDWIDTH if work.chips == 2 else LINE_BANDWIDTH) * faster
    whole = max(pages.stored_bytes(spec, card) for spec in (*program.inputs, *program.outputs))
    step = COLLECTIVE_STEP_SECONDS / 2 * card.hop_seconds / fitted_on.hop_seconds + whole / work.chips / bandwidth
    link = work.laps * (work.chips - 1) * step
    return Cost(COLLECTIVE_START_SECONDS + link, COLLECTIVE_START_SECONDS, link=link)


def estimate(program: Program, card: Card) -> Cost:
    if isinstance(program.work, Collective):
        if program.work.laps:
            return _exchange(program, program.work, card)
        program = replace(program, inputs=program.outputs)  # each chip copies its own part
    return Cost(*map(float, price(demand.of(program, card))))


def wall_seconds(seconds: Sequence[float] | Array, card: Card, constants: Constants = FITTED) -> float:
    """For programs of these `seconds`, which the host dispatches one by one while the device works through them."""
    remaining = np.cumsum(np.asarray(seconds)[::-1])[::-1] * (1 + constants.gap_share)
    return float(np.max(remaining + card.dispatch_seconds * np.arange(1, len(remaining) + 1), initial=0))
