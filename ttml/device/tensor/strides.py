"""Arithmetic on shapes and strides. Strides count elements, and an axis of size one has stride zero."""

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from ttml.device.numerics.dtypes import Array

Sizes = tuple[int, ...]
Dims = int | Sequence[int] | None


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> Sizes:
    """Strides that leave no gaps, with the axes nested in `order` (outermost first; row-major by default)."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= max(operator.index(shape[axis]), 1)
    return tuple(strides)


@functools.lru_cache(1024)
def memory_order(strides: Sizes) -> Sizes:
    """The axes from outermost to innermost in memory; those that do not move through it come first."""
    return tuple(sorted(range(len(strides)), key=lambda axis: (strides[axis] != 0, -strides[axis])))


def broadcast_shapes(op: str, *shapes: Sequence[int]) -> Sizes:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ValueError(f"{op}: shapes {listed} do not broadcast; from the right, sizes must be equal or 1")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Sizes, list[Sizes]]:
    """Fuse neighbouring axes wherever every operand steps through them evenly. At least one axis remains."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        step = [each[axis] for each in strides]
        if steps and steps[-1] == [stride * size for stride in step]:
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    if not sizes:
        return (1,), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*steps, strict=True))


def reshaped_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Sizes | None:
    """Strides that show the same elements, row-major, in shape `target`; None if that takes a copy."""
    if 0 in shape:
        return dense_strides(target)
    sizes, (steps,) = merge_axes(shape, [strides])
    runs = list(zip(sizes, steps, strict=True))
    result = []
    left, step = 1, 0
    for size in reversed(target):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step if size != 1 else 0)
        left, step = left // size, step * size
    return tuple(reversed(result))


@functools.lru_cache(64)
def _origins(shape: Sizes, axis: int, used: Sizes) -> tuple[Array, int]:
    """The row-major number, in `shape`, of the first element of each line along `axis`; and the step along it."""
    strides, grids = dense_strides(shape), np.indices(used, sparse=True)
    origins = sum(grid * strides[number] for number, grid in enumerate(grids) if number != axis)
    return np.asarray(origins, np.intp), strides[axis] if shape else 0


def cell_numbers(shape: Sizes, axis: int, used: Sizes, index: Array) -> Array:
    """The row-major number, in `shape`, of each element of a box of size `used`, when `index` places it on `axis`."""
    origins, step = _origins(shape, axis, used)
    cells: Array = origins + (index if step == 1 else index * np.intp(step))
    return cells


def normalize_dim(op: str, dim: int, rank: int) -> int:
    """`dim` counted from the front. As in PyTorch, a scalar accepts 0 and -1."""
    count = max(rank, 1)
    if not -count <= operator.index(dim) < count:
        raise IndexError(f"{op}: dim {dim} is out of range for rank {rank}; use {-count} to {count - 1}")
    return int(dim) % count


def normalize_dims(op: str, dims: Dims, rank: int) -> Sizes:
    """One dim, several, or None for all, as sorted axes."""
    if dims is None:
        return tuple(range(rank))
    axes = sorted(normalize_dim(op, dim, rank) for dim in (dims if isinstance(dims, Sequence) else [dims]))
    if len(set(axes)) != len(axes):
        raise ValueError(f"{op}: dims {dims} name one axis twice")
    return tuple(axes) if rank else ()
