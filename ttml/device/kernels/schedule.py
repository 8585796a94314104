"""How a program's tiles are split over the card's cores and fed through DST."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ttml.device import settings
from ttml.device.tensor.layout import TILE, TILE_SIDE, ceil_div, padded_shape
from ttml.device.tensor.strides import Sizes

DST_TILES = 8  # half of DST is filled while the other half is packed; float32 halves it again


class DstBlock(NamedTuple):
    """Neighbouring tiles of one row of tiles, which one core holds in DST together."""

    core: int
    row: int
    columns: range


@dataclass(frozen=True)
class Schedule:
    tile_rows: int  # over all batches
    tile_columns: int
    block_tiles: int  # the most that DST holds at once
    cores: int

    @property
    def tiles(self) -> int:
        return self.tile_rows * self.tile_columns

    @property
    def tiles_per_core(self) -> int:
        return ceil_div(self.tiles, max(self.cores, 1))

    @property
    def blocks(self) -> int:
        """DST blocks in one row of tiles; the last may be partial."""
        return ceil_div(self.tile_columns, self.block_tiles)

    @property
    def passes(self) -> int:
        """How often the busiest core fills DST."""
        whole_rows, rest = divmod(self.tiles_per_core, max(self.tile_columns, 1))
        return whole_rows * self.blocks + ceil_div(rest, self.block_tiles)

    def share(self, core: int, whole_rows: bool = False) -> range:
        """The tiles of one core, numbered row by row. The first cores take what does not divide."""
        unit = self.tile_columns if whole_rows else 1
        each, spare = divmod(self.tiles // unit, self.cores)
        return range(*((number * each + min(number, spare)) * unit for number in (core, core + 1)))

    def dst_blocks(self, whole_rows: bool = False) -> Iterator[DstBlock]:
        """Every tile once, core by core. With `whole_rows`, no row of tiles is shared between cores."""
        for core in range(self.cores):
            tiles = self.share(core, whole_rows)
            while tiles:
                row, first = divmod(tiles.start, self.tile_columns)
                count = min(self.block_tiles, self.tile_columns - first, len(tiles))
                yield DstBlock(core, row, range(first, first + count))
                tiles = tiles[count:]


def dst_tiles(float32_dst: bool) -> int:
    return DST_TILES // 2 if float32_dst else DST_TILES


@functools.lru_cache(settings.PLANS_KEPT)
def tile_grid(shape: Sizes) -> tuple[int, int]:
    """The rows of tiles, over all batches, and the columns."""
    *rows, width = padded_shape(shape, TILE)
    return math.prod(rows) // TILE_SIDE, width // TILE_SIDE


def schedule_tiles(extent: Sizes, float32_dst: bool, units: int | None = None) -> Schedule:
    """`units` is the number of pieces that the work comes in, if those are not single tiles."""
    (rows, columns), grid = tile_grid(extent), settings.current().chip.grid
    cores = min(grid.x * grid.y, rows * columns if units is None else units)
    return Schedule(rows, columns, dst_tiles(float32_dst), cores)
