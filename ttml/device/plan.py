"""How a program's tiles are split over the card's cores and fed through DST."""

import math
from dataclasses import dataclass

from ttml.device.layout import TILE, TILE_SIDE, ceil_div, padded_shape
from ttml.device.strides import Sizes

GRID_CORES = 64
DST_TILES = 8  # half of DST is filled while the other half is packed; float32 halves it again


@dataclass(frozen=True)
class Plan:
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


def plan_tiles(extent: Sizes, float32_dst: bool) -> Plan:
    *rows, width = padded_shape(extent, TILE)
    tile_rows, tile_columns = math.prod(rows) // TILE_SIDE, width // TILE_SIDE
    block_tiles = DST_TILES // 2 if float32_dst else DST_TILES
    return Plan(tile_rows, tile_columns, block_tiles, min(GRID_CORES, tile_rows * tile_columns))
