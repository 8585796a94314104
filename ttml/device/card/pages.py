"""How many bytes the card spends on a tensor: pages, their alignment, and the banks that they are dealt over."""

import functools
import math

from ttml.device.card.cards import Card
from ttml.device.numerics.dtypes import TILE_BYTES as TILE_BYTES
from ttml.device.numerics.dtypes import TILE_VALUES as TILE_VALUES
from ttml.device.settings import PLANS_KEPT
from ttml.device.tensor.layout import DRAM, TILE, BufferType, ceil_div, round_up
from ttml.device.tensor.spec import Spec

L1_ALIGNMENT = 16


def banks(place: BufferType, card: Card) -> int:
    return card.dram_banks if place is DRAM else card.cores


def bank_capacity(place: BufferType, card: Card) -> int:
    return card.dram_bank_bytes if place is DRAM else card.l1_allocatable_bytes


def pages(spec: Spec, card: Card) -> tuple[int, int]:
    """The number of pages and the stored size of each. A page is a tile, or a row in ROW_MAJOR layout."""
    values = TILE_VALUES if spec.layout is TILE else spec.padded_shape[-1]
    size = ceil_div(values * TILE_BYTES[spec.dtype], TILE_VALUES)
    alignment = card.word_bytes if spec.place is DRAM else L1_ALIGNMENT
    return math.prod(spec.padded_shape) // max(values, 1), round_up(size, alignment)


def stored_bytes(spec: Spec, card: Card) -> int:
    return math.prod(pages(spec, card))


@functools.lru_cache(PLANS_KEPT)
def bank_bytes(spec: Spec, card: Card) -> int:
    """What every bank sets aside for an interleaved tensor, whether or not a page lands in it."""
    count, size = pages(spec, card)
    return ceil_div(count, banks(spec.place, card)) * size


def in_units(count: float) -> str:
    power = min(int(math.log2(max(abs(count), 1))) // 10, 4)
    return f"{count / 1024**power:.{2 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
