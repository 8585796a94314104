"""Shapes, and the order in which the card lays their elements out."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from ttml.device.numerics.dtypes import Array

TILE_SIDE = 32
FACE_SIDE = 16
MAX_RANK = 8


class Layout(Enum):
    ROW_MAJOR = 0
    TILE = 1

    __hash__ = object.__hash__


class BufferType(Enum):
    """Where on the card a tensor lives."""

    DRAM = 0
    L1 = 1

    __hash__ = object.__hash__


TILE, ROW_MAJOR = Layout.TILE, Layout.ROW_MAJOR
DRAM, L1 = BufferType.DRAM, BufferType.L1


class Shape(tuple[int, ...]):
    """A tuple of sizes. Calling it gives a list, so `x.shape` and tt-train's `x.shape()` both work."""

    __slots__ = ()

    def __call__(self) -> list[int]:
        return list(self)

    @property
    def rank(self) -> int:
        return len(self)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int = TILE_SIDE) -> int:
    return ceil_div(count, step) * step


def matrix_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """`shape` with leading ones up to rank 2: a vector is one row, a scalar one element."""
    return (1,) * (2 - len(shape)) + tuple(shape)


def padded_shape(shape: Sequence[int], layout: Layout) -> Shape:
    if layout is ROW_MAJOR:
        return Shape(shape or (1,))
    *batch, height, width = matrix_shape(shape)
    return Shape((*batch, round_up(height, TILE_SIDE), round_up(width, TILE_SIDE)))


def tilize(array: Array, padding: float = 0) -> Array:
    """The card's flat order: tiles row by row, each as four 16x16 faces, every matrix padded to whole tiles."""
    *batch, height, width = padded_shape(array.shape, TILE)
    padded = np.full((*batch, height, width), padding, array.dtype)
    padded[tuple(map(slice, matrix_shape(array.shape)))] = array
    if not padded.size:
        return padded.ravel()
    faces = padded.reshape(-1, 2, FACE_SIDE, width // TILE_SIDE, 2, FACE_SIDE)
    return faces.transpose(0, 3, 1, 4, 2, 5).ravel()


def untilize(flat: Array, shape: Sequence[int]) -> Array:
    """The inverse of `tilize`, for an array of logical shape `shape`."""
    padded = padded_shape(shape, TILE)
    if not flat.size:
        return flat.reshape(shape)
    faces = flat.reshape(-1, padded[-1] // TILE_SIDE, 2, 2, FACE_SIDE, FACE_SIDE)
    matrices = faces.transpose(0, 2, 4, 1, 3, 5).reshape(padded)
    return matrices[tuple(map(slice, matrix_shape(shape)))].reshape(shape)
