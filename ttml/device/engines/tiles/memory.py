"""Tensors as the card holds them, and what a core has room for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.kernels.schedule import DstBlock, dst_tiles, schedule_tiles
from ttml.device.numerics.dtypes import TILE_BYTES, Array
from ttml.device.tensor.layout import TILE_SIDE, ceil_div, tilize, untilize
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

INTEGER_POISON = 0x5B5B5B5B


class Tiles:
    """Matrices as tiles of four faces. `self.tiles[row, column]` is one tile; rows run on through the batch."""

    def __init__(self, values: Array) -> None:
        poison = np.nan if values.dtype.kind == "f" else np.array(INTEGER_POISON).astype(values.dtype).item()
        if not values.shape[-1]:  # empty rows still have results, so they get a tile that is all padding
            values = np.full((*values.shape[:-1], 1), poison, values.dtype)
        self.shape = values.shape
        self.tiles = tilize(values, poison).reshape(-1, ceil_div(self.shape[-1], TILE_SIDE), TILE_SIDE * TILE_SIDE)

    @classmethod
    def filled(cls, shape: Sizes, value: Any, dtype: np.dtype[Any]) -> "Tiles":
        return cls(np.full(shape, value, dtype))

    def unpack(self, row: int, columns: range) -> Array:
        """Neighbouring tiles as one block of 32 rows."""
        return untilize(self.tiles[row, columns.start : columns.stop], (TILE_SIDE, TILE_SIDE * len(columns)))

    def pack(self, block: DstBlock, values: Array) -> None:
        whole = np.broadcast_to(values, (TILE_SIDE, TILE_SIDE * len(block.columns)))
        self.tiles[block.row, block.columns] = tilize(whole).reshape(len(block.columns), -1)

    def write_to(self, stored: Array) -> None:
        """Give the host the values without their padding, and only one along any axis where `stored` has one."""
        np.copyto(stored, untilize(self.tiles, self.shape)[tuple(map(slice, stored.shape))], casting="unsafe")


def is_data(tiles: range, size: int) -> Array:
    """For each position in `tiles` along an axis of `size`, whether it is data and not padding."""
    return np.arange(tiles.start * TILE_SIDE, tiles.stop * TILE_SIDE) < size


def masked(values: Array, mask: Array, neutral: Any) -> Array:
    """Every reduction reads its operand through this."""
    return np.where(mask, values, neutral)


def schedule(shape: Sizes, float32_dst: bool, operands: Sequence[Spec], whole_rows: bool = False) -> list[DstBlock]:
    """The schedule's blocks, in order. Each must fit DST, and its tiles of every operand must fit L1 together."""
    blocks = list(schedule_tiles((*shape[:-1], max(shape[-1], 1)), float32_dst).dst_blocks(whole_rows))
    tiles = max((len(block.columns) for block in blocks), default=0)
    if tiles > dst_tiles(float32_dst):
        raise MemoryError(f"a block of {tiles} tiles overflows DST, which holds {dst_tiles(float32_dst)}")
    needed, room = (
        tiles * sum(TILE_BYTES[spec.dtype] for spec in operands),
        settings.current().chip.l1_allocatable_bytes,
    )
    if needed > room:
        raise MemoryError(
            f"a block of {tiles} tiles from each of {len(operands)} tensors takes {needed} bytes and overflows L1, "
            f"which has {room}; split the kernel"
        )
    return blocks
