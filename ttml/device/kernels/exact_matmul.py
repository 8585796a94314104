"""Matmul in the card's own order: for each tile along K, each phase, and each half of the tile, one engine step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.kernels.jobs import Engine, Executable, KernelJob, MatmulJob, Source, scratch
from ttml.device.kernels.tracing import Block, Graph, Input, trace
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import FLOAT32, INT32, Array, DataType, as_float32
from ttml.device.numerics.hardware import Arch, accumulator, elementwise
from ttml.device.numerics.hardware.accumulator import LANES
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.layout import TILE_SIDE, round_up
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes

REAL, WHOLE = np.dtype(np.float32), np.dtype(np.int32)

Adder = Callable[[Block, Block], Block]


@functools.cache
def _step_graph(wide_dst: bool, wormhole: bool) -> Graph:
    lane = [Input(REAL, wide=False), Input(WHOLE, wide=False), Input(REAL), Input(WHOLE)]
    inputs = [Input(REAL), Input(np.dtype(np.int64), wide=False, weak=True), *lane * LANES]
    return trace(functools.partial(accumulator.step, wide_dst=wide_dst, wormhole=wormhole), inputs, REAL)


@functools.cache
def _sum_graph(pack: rounding.Packer, add: Adder | None) -> Graph:
    return trace(lambda total, more: pack(add(total, more) if add else total), [Input(REAL)] * 2, REAL)


def _add_in_narrow_l1(total: Block) -> Block:
    return rounding.flushed(rounding.nearest_even(total))


def _compile_sum(
    engine: Engine, pack: rounding.Packer, total: Spec, more: Spec | None, out: Spec, add: Adder = np.add
) -> Executable:
    sources, graph = (Source.MEMORY, Source.MEMORY if more else Source.ABSENT), _sum_graph(pack, add if more else None)
    return engine.compile_kernel(KernelJob(graph, out.shape, sources, (total, more), (out,)))


class _Lanes:
    """One operand of the product, cut along K into the columns (of the left) or rows (of the right) of each lane."""

    def __init__(self, operand: Spec, axis: int, slicer: Callable[[Block, bool], Block], wide_dst: bool) -> None:
        self.operand, self.axis, self.slicer = operand.compact_batch(), axis, slicer
        self.kept_bits = np.uint32(rounding.TF32_BITS if wide_dst else rounding.BFLOAT16_BITS)  # of a float32
        shape = list(self.operand.shape)
        self.depth, shape[axis] = shape[axis], 1
        self.shape: Sizes = tuple(shape)
        self.slice, self.exponent = make_spec(self.shape, FLOAT32), make_spec(self.shape, INT32)

    def load(self, tensor: Tensor, low_slices: bool) -> Callable[[range], list[list[Tensor]]]:
        """Gives, for a run of lanes, the exponent of each, its high slice and perhaps its low one."""
        values = np.zeros((round_up(self.depth, LANES), self.slice.size), np.float32)
        by_lane = np.moveaxis(as_float32(tensor.stored(self.operand)), self.axis, 0)
        values[: self.depth] = by_lane.reshape(self.depth, self.slice.size)
        values.view(np.uint32)[...] &= self.kept_bits
        parts = [(self.exponent, _holding(accumulator.lane_exponent(values), INT32))]
        parts += [(self.slice, _holding(self.slicer(values, low), FLOAT32)) for low in (False, True)[: 1 + low_slices]]
        return lambda lanes: [[Tensor(lane, whole, k * lane.host_bytes) for k in lanes] for lane, whole in parts]


def _holding(values: Array, dtype: DataType) -> Buffer:
    tensor = scratch(make_spec(values.shape, dtype))
    tensor.stored()[...] = values
    return tensor.buffer


class ExactMatmulJob(MatmulJob):
    """The product under `hardware` numerics. K is taken a tile at a time, as ttnn takes it by default."""

    def compile_product(self, engine: Engine) -> Executable:
        shape, phases, wide_dst = self.out.shape, self.config.math_fidelity.value, self.config.fp32_dest_acc_en
        left = _Lanes(self.a, -1, accumulator.left_slice, wide_dst)
        right = _Lanes(self.b, -2, accumulator.right_slice, wide_dst)
        sums = make_spec(shape, FLOAT32)
        lane = [spec.expanded(shape) for spec in (left.slice, left.exponent, right.slice, right.exponent)]
        graph = _step_graph(wide_dst, settings.current().chip.arch is Arch.WORMHOLE_B0)
        sources = (Source.MEMORY, Source.SCALAR, *[Source.MEMORY] * (4 * LANES))
        step = engine.compile_kernel(KernelJob(graph, shape, sources, (sums, None, *lane * LANES), (sums,)))
        add_in_l1 = _compile_sum(engine, rounding.flushed if wide_dst else _add_in_narrow_l1, sums, sums, sums)
        # A float32 bias is an earlier part of the same sum, which the packer adds in L1.
        add_bias = np.add if self.bias and self.bias.dtype is FLOAT32 else elementwise.wide_add
        finish = _compile_sum(engine, self.pack, sums, self.bias, self.out, add_bias)
        tiles = range(0, left.depth, TILE_SIDE)
        summed_in_l1 = tiles[1:-1] if self.config.packer_l1_acc else ()

        def zeros() -> Tensor:
            tensor = scratch(sums)
            tensor.stored()[...] = 0
            return tensor

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            a, b, bias = operands
            of_a, of_b = left.load(a, phases > 2), right.load(b, phases > 1)

            def add_tile(dst: Tensor, start: int) -> Tensor:
                tile = range(start, min(start + TILE_SIDE, round_up(left.depth, LANES)))
                (a_exponents, *a_slices), (b_exponents, *b_slices) = of_a(tile), of_b(tile)
                for low_a, low_b, lower in map(accumulator.phase_slices, range(phases)):
                    parts = a_slices[low_a], a_exponents, b_slices[low_b], b_exponents
                    for half in range(0, len(tile), LANES):
                        lanes = [part[k] for k in range(half, half + LANES) for part in parts]
                        before, dst = dst, scratch(sums)
                        step((before, lower, *lanes), (dst,))
                return dst

            total = zeros()
            for start in tiles:
                if start in summed_in_l1:
                    before, total = total, scratch(sums)
                    add_in_l1((before, add_tile(zeros(), start)), (total,))
                else:
                    total = add_tile(total, start)
            finish((total, bias), outputs)

        return run
