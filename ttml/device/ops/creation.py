"""New tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Plan
from ttml.device.kernels.lower import Index, Kind, plan_kernel
from ttml.device.kernels.special import random_bits
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BFLOAT16, INT32, NUMPY_BFLOAT16, DataType
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW, Kernel
from ttml.device.runtime.launch import allocate, launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE, Layout
from ttml.device.tensor.spec import make_spec
from ttml.device.tensor.strides import Sizes


@Kernel
def _fill(value: Block) -> Block:
    return value


def empty(shape: Sequence[int], dtype: DataType = BFLOAT16, layout: Layout = TILE) -> Tensor:
    """A tensor to be filled through `out=` before anything reads it."""
    return allocate(make_spec(tuple(shape), dtype, layout))


@planner
def plan_fill(shape: Sizes, kind: type, dtype: DataType, layout: Layout, order: Sizes | None = None) -> Plan:
    return plan_kernel(_fill.definition, kind, out=(make_spec(shape, dtype, layout, order=order),))


def full(
    shape: Sequence[int], value: float, dtype: DataType = BFLOAT16, layout: Layout = TILE, order: Sizes | None = None
) -> Tensor:
    return launch(plan_fill(tuple(shape), type(value), dtype, layout, order), (value,))[0]


def full_like(tensor: Tensor, value: float) -> Tensor:
    spec = tensor.spec
    return launch(plan_fill(spec.sizes, type(value), spec.dtype, spec.layout), (value,))[0]


def zeros_like(tensor: Tensor) -> Tensor:
    return full_like(tensor, 0)


def ones_like(tensor: Tensor) -> Tensor:
    return full_like(tensor, 1)


@planner
def _plan_made(kernel: Kernel, shape: Sizes, dtype: DataType, layout: Layout, *kinds: Kind) -> Plan:
    return plan_kernel(kernel.definition, *kinds, shape=shape, out=(make_spec(shape, dtype, layout),))


def _made(kernel: Kernel, shape: Sequence[int], dtype: DataType, layout: Layout, *operands: Index | float) -> Tensor:
    """A new tensor from a kernel that reads only positions and numbers."""
    key: list[Any] = [kernel, tuple(shape), dtype, layout]
    for each in operands:
        key.append(each if type(each) is Index else type(each))
    return launch(_plan_made(*key), operands)[0]


@Kernel
def _arange(position: Block, start: Block, step: Block) -> Block:
    whole = start.dtype.kind == step.dtype.kind == "i"
    return position.astype(np.int32 if whole else np.float64) * step + start


def progression(count: int, start: float, step: float, dtype: DataType) -> Tensor:
    return _made(_arange, (count,), dtype, TILE, COLUMN, start, step)


@Kernel
def _eye(row: Block, column: Block) -> Block:
    return np.where(row == column, 1, 0)


def eye(rows: int, columns: int, dtype: DataType) -> Tensor:
    return _made(_eye, (rows, columns), dtype, TILE, ROW, COLUMN)


def _unit_interval(element: Block, seed: Block) -> Block:
    """Uniform in [0, 1), with the 24 bits that a float32 holds."""
    return (random_bits(element, seed) >> 8).astype(np.int32) * 2.0**-24


@Kernel
def _rand(element: Block, seed: Block, low: Block, width: Block, highest: Block) -> Block:
    return np.minimum(low + width * _unit_interval(element, seed), highest)


@Kernel
def _randn(element: Block, seed: Block, mean: Block, deviation: Block) -> Block:
    """The Box-Muller transform, from two draws for each element."""
    radius = np.sqrt(-2 * np.log(1 - _unit_interval(element * 2, seed)))
    return mean + deviation * radius * np.cos(2 * math.pi * _unit_interval(element * 2 + 1, seed))


@Kernel
def _randint(element: Block, seed: Block, low: Block, count: Block) -> Block:
    """From 63 random bits, so that the remainder has no bias to speak of."""
    high, rest = (random_bits(element * 2 + half, seed).astype(np.int64) for half in (0, 1))
    return low + ((high << 31) ^ rest) % count


@planner
def _just_below(high: float, dtype: DataType) -> float:
    """The greatest value under `high` that rounding to `dtype` leaves there."""
    real = NUMPY_BFLOAT16.type if dtype is BFLOAT16 else np.float32
    return float(real(high) if float(real(high)) < high else np.nextafter(real(high), real(-np.inf)))


def uniform(shape: Sequence[int], low: float, high: float, seed: int, dtype: DataType, layout: Layout = TILE) -> Tensor:
    """Uniform in [low, high)."""
    highest = max(_just_below(high, dtype), low)
    plan = _plan_made(_rand, tuple(shape), dtype, layout, ELEMENT, type(seed), float, float, float)
    return launch(plan, (ELEMENT, seed, float(low), float(high - low), float(highest)))[0]


def normal(shape: Sequence[int], mean: float, std: float, seed: int, dtype: DataType, layout: Layout = TILE) -> Tensor:
    plan = _plan_made(_randn, tuple(shape), dtype, layout, ELEMENT, type(seed), float, float)
    return launch(plan, (ELEMENT, seed, float(mean), float(std)))[0]


def integers(shape: Sequence[int], low: int, high: int, seed: int, dtype: DataType = INT32) -> Tensor:
    """Uniform from `low` to `high - 1`."""
    return _made(_randint, shape, dtype, TILE, ELEMENT, seed, int(low), int(high - low))
