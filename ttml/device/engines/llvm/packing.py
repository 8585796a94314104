"""Copies a block of a matmul operand into the words that the inner loop reads, and its sums back out."""

from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import Evaluator
from ttml.device.engines.llvm.code import F32, I32, Code, Int, Pointer, Value
from ttml.device.engines.llvm.vectors import FLOAT32, DType
from ttml.device.kernels.tracing import Graph
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16

SIDE = 8  # words in a vector, and in each side of a transposed square

Words = DType | Literal["adjacent pairs", "distant pairs"]
"""A word is a float converted from this storage, or two bfloat16 that are neighbours along the depth."""


def _transposed(code: Code, rows: list[Value]) -> list[Value]:
    """Three rounds of shuffles, of which only the last crosses the halves of a 256-bit register."""
    for distance, order in (
        (1, [0, 8, 1, 9, 4, 12, 5, 13]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11]),
    ):
        upper = [lane + (4 if distance == 4 else 2) for lane in order]
        pairs = [(rows[n], rows[n + distance]) for n in range(SIDE) if not n & distance]
        mixed = [[code.shuffle(a, b, lanes) for a, b in pairs] for lanes in (order, upper)]
        interleaved = [value for pair in zip(*mixed, strict=True) for value in pair]
        rows = mixed[0] + mixed[1] if distance == 4 else interleaved
    return rows


def write_pack(words: Words, real: DType = FLOAT32) -> ir.Module:
    """`entry(out, out's row step, source, row step, column step, step within a pair, rows, columns)`, in bytes."""
    module = ir.Module()
    code = Code(module, "entry", "pipiiiii")
    builder = code.builder
    out: Pointer
    out, out_step, source, row_step, column_step, pair_step, rows, columns = code.parameters
    unit = words.itemsize if isinstance(words, np.dtype) else 4 if words == "adjacent pairs" else 2

    def load(start: Pointer, lanes: int) -> Value:
        floats = ir.VectorType(F32, lanes)
        if isinstance(words, np.dtype):
            return vectors.cast(code, vectors.load(code, start, words, lanes), words, real)
        if words == "adjacent pairs":
            return start.load(floats)
        low, high = (vectors.load(code, each, NUMPY_BFLOAT16, lanes) for each in (start, start + pair_step))
        alternating = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        return builder.bitcast(code.shuffle(low, high, alternating), floats)

    def square(starts: list[Pointer]) -> list[Value]:
        return _transposed(code, [load(start, SIDE) for start in starts])

    def two_squares(starts: list[Pointer]) -> list[Value]:
        """bfloat16 is transposed in pairs and widened afterwards, which halves the shuffles."""
        bits = ir.VectorType(I32, SIDE)
        halves = (builder.shl, vectors.constant(bits, 16)), (builder.and_, vectors.constant(bits, 0xFFFF0000))
        return [take(pair, by) for pair in _transposed(code, [at.load(bits) for at in starts]) for take, by in halves]

    def place(row: Int, column: Int) -> Pointer:
        start: Pointer = out + column * real.itemsize + row * out_step
        return start

    # At an edge, the last vector moves back over its neighbour and writes the same words again.
    for lanes in (2 * SIDE, SIDE):
        with builder.if_then(code.both(columns >= lanes, column_step.equals(unit))):
            with code.count(0, columns, lanes) as start:
                column = start.at_most(columns - lanes)
                with code.count(0, rows) as row:
                    place(row, column).store(load(source + (row * row_step + column * unit), lanes))
            builder.ret_void()
    narrow = isinstance(words, np.dtype) and words == NUMPY_BFLOAT16 and real == FLOAT32
    for height, transpose in [(2 * SIDE, two_squares), (SIDE, square)][not narrow :]:
        with builder.if_then(code.both(columns >= SIDE, rows >= height, row_step.equals(unit))):
            with code.count(0, columns, SIDE) as left, code.count(0, rows, height) as top:
                row, column = top.at_most(rows - height), left.at_most(columns - SIDE)
                first, target = source + (row * unit + column * column_step), place(row, column)
                for number, value in enumerate(transpose([first + column_step * n for n in range(SIDE)])):
                    (target + out_step * number).store(value)
            builder.ret_void()
    with code.count(0, rows) as row, code.count(0, columns) as column:
        place(row, column).store(load(source + (row * row_step + column * column_step), 1))
    code.finish()
    return module


class Finishing(NamedTuple):
    """What turns sums into results: adding any bias, rounding, and storing."""

    graph: Graph
    storage: DType
    bias_storage: DType | None
    bias_varies: bool  # along the row

    @property
    def real(self) -> DType:
        return self.graph.outputs[0].dtype

    def write(self, code: Code, sums: Value, bias: Pointer, out: Pointer) -> None:
        inputs = [sums]
        if self.bias_storage:
            loaded = vectors.load(code, bias, self.bias_storage, sums.type.count if self.bias_varies else 1)
            inputs.append(vectors.cast(code, loaded, self.bias_storage, self.real))
        evaluate = Evaluator(code, self.graph, lambda node: inputs[node.detail] if node.op == "input" else None)
        out.store(vectors.cast(code, evaluate(self.graph.outputs[0]), self.real, self.storage))


def write_unpack(finishing: Finishing) -> ir.Module:
    """`entry(sums, row step, out, row step, column step, bias, row step, column step, rows, columns, contiguous)`."""
    module = ir.Module()
    code = Code(module, "entry", "pipiipiiiii")
    sums, sums_step, out, out_row, out_column, bias, bias_row, bias_column, rows, columns, *flag = code.parameters
    contiguous, real = flag[0] > 0, finishing.real

    def finish(row: Int, column: Int, lanes: int) -> None:
        loaded = vectors.load(code, sums + (row * sums_step + column * real.itemsize), real, lanes)
        places = bias + (row * bias_row + column * bias_column), out + (row * out_row + column * out_column)
        finishing.write(code, loaded, *places)

    ends = {lanes: code.choose(contiguous, columns - columns % lanes, 0) for lanes in (2 * SIDE, SIDE)} | {1: columns}
    with code.count(0, rows) as row:
        done = code.integer(0)
        for lanes, end in ends.items():
            with code.count(done, end, lanes) as column:
                finish(row, column, lanes)
            done = end
    code.finish()
    return module
