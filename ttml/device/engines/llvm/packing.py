"""Copies a block of a matmul operand into the words that the inner loop reads, and its sums back out."""

from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import Evaluator
from ttml.device.engines.llvm.code import I32, Code, Int, Pointer, Value
from ttml.device.engines.llvm.vectors import FLOAT32, DType
from ttml.device.kernels.tracing import Graph
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16

SIDE = 8  # words in each side of a transposed square

Words = DType | Literal["adjacent pairs", "distant pairs"]
"""A word is a float converted from this storage, or two bfloat16 that are neighbours along the depth."""


def transposed(code: Code, rows: list[Value]) -> list[Value]:
    """Three rounds of shuffles, of which only the last crosses the halves of a 256-bit register.

    Twice as many rows make two squares, side by side in vectors that are twice as long.
    """
    if len(rows) > SIDE:
        rows = [code.shuffle(rows[n], rows[n + SIDE], range(2 * SIDE)) for n in range(SIDE)]
    width = rows[0].type.count
    for distance, in_square in (
        (1, [0, 8, 1, 9, 4, 12, 5, 13]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11]),
    ):
        order = [start + lane % SIDE + lane // SIDE * width for start in range(0, width, SIDE) for lane in in_square]
        upper = [lane + (4 if distance == 4 else 2) for lane in order]
        pairs = [(rows[n], rows[n + distance]) for n in range(SIDE) if not n & distance]
        mixed = [[code.shuffle(a, b, lanes) for a, b in pairs] for lanes in (order, upper)]
        interleaved = [value for pair in zip(*mixed, strict=True) for value in pair]
        rows = mixed[0] + mixed[1] if distance == 4 else interleaved
    return rows


def _load(code: Code, start: Pointer, storage: DType, lanes: int, mask: Value) -> Value:
    return vectors.masked_load(code, start, storage, mask) if mask else vectors.load(code, start, storage, lanes)


def load_words(
    code: Code, words: Words, real: DType, start: Pointer, pair_step: Int, lanes: int, mask: Value = None
) -> Value:
    """`lanes` neighbouring words."""
    if isinstance(words, np.dtype) or words == "adjacent pairs":
        storage = words if isinstance(words, np.dtype) else real
        return vectors.cast(code, _load(code, start, storage, lanes, mask), storage, real)
    low, high = (_load(code, each, NUMPY_BFLOAT16, lanes, mask) for each in (start, start + pair_step))
    alternating = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    return code.builder.bitcast(code.shuffle(low, high, alternating), vectors.vector_type(real, lanes))


def stored_bytes(words: Words) -> int:
    """From one word to its neighbour, where they lie side by side."""
    return words.itemsize if isinstance(words, np.dtype) else 4 if words == "adjacent pairs" else 2


def write_pack(words: Words, real: DType, register_lanes: int) -> ir.Module:
    """`entry(out, out's row step, source, row step, column step, step within a pair, rows, columns)`, in bytes.

    It may write past the columns, up to the next row of `out`.
    """
    module = ir.Module()
    code = Code(module, "entry", "pipiiiii")
    builder = code.builder
    out: Pointer
    out, out_step, source, row_step, column_step, pair_step, rows, columns = code.parameters
    unit, width = stored_bytes(words), max(register_lanes, SIDE)
    has_room = out_step >= width * real.itemsize

    def load(start: Pointer, lanes: int, mask: Value = None) -> Value:
        return load_words(code, words, real, start, pair_step, lanes, mask)

    def square(starts: list[Pointer]) -> list[Value]:
        return transposed(code, [load(start, SIDE) for start in starts])

    def two_squares(starts: list[Pointer]) -> list[Value]:
        """bfloat16 is transposed in pairs and widened afterwards, which halves the shuffles."""
        bits, pairs = ir.VectorType(I32, width), transposed(code, [at.load(ir.VectorType(I32, SIDE)) for at in starts])
        halves = (builder.shl, vectors.constant(bits, 16)), (builder.and_, vectors.constant(bits, 0xFFFF0000))
        return [take(pair, by) for pair in pairs for take, by in halves]

    def place(row: Int, column: Int | int) -> Pointer:
        start: Pointer = out + column * real.itemsize + row * out_step
        return start

    # At an edge, the last vector moves back over its neighbour and writes the same words again.
    with builder.if_then(code.both(columns >= width, column_step.equals(unit))):
        with code.count(0, columns, width) as start, code.count(0, rows) as row:
            column = start.at_most(columns - width)
            place(row, column).store(load(source + (row * row_step + column * unit), width))
        builder.ret_void()
    with builder.if_then(code.both(has_room, column_step.equals(unit))):
        mask = vectors.lanes_below(code, columns, width)
        with code.count(0, rows) as row:
            place(row, 0).store(load(source + row * row_step, width, mask))
        builder.ret_void()
    narrow = isinstance(words, np.dtype) and words == NUMPY_BFLOAT16 and real == FLOAT32
    for height, transpose in [(2 * SIDE, two_squares), (SIDE, square)][not narrow :]:
        with builder.if_then(code.both(has_room, rows >= height, row_step.equals(unit))):
            offsets = [(columns - 1).at_most(number) * column_step for number in range(width)]
            with code.count(0, columns, width) as left, code.count(0, rows, height) as top:
                row, column = top.at_most(rows - height), left.at_most(columns - columns.at_most(width))
                first, target = source + (row * unit + column * column_step), place(row, column)
                for number, value in enumerate(transpose([first + offset for offset in offsets])):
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

    def moved(self, out: Pointer, bias: Pointer, columns: Int) -> tuple[Pointer, Pointer]:
        """The two addresses, so many columns along."""
        bias_bytes = self.bias_storage.itemsize if self.bias_storage and self.bias_varies else 0
        return out + columns * self.storage.itemsize, bias + columns * bias_bytes

    def write(self, code: Code, sums: Value, bias: Pointer, out: Pointer, mask: Value = None) -> None:
        inputs = [sums]
        if self.bias_storage:
            extent = (sums.type.count, mask) if self.bias_varies else (1, None)
            loaded = _load(code, bias, self.bias_storage, *extent)
            inputs.append(vectors.cast(code, loaded, self.bias_storage, self.real))
        evaluate = Evaluator(code, self.graph, lambda node: inputs[node.detail] if node.op == "input" else None)
        result = vectors.cast(code, evaluate(self.graph.outputs[0]), self.real, self.storage)
        if mask:
            vectors.masked_store(code, out, result, mask)
        else:
            out.store(result)


def write_unpack(finishing: Finishing, lanes: int) -> ir.Module:
    """`entry(sums, row step, out, row step, column step, bias, row step, column step, rows, columns, contiguous)`."""
    module = ir.Module()
    code = Code(module, "entry", "pipiipiiiii")
    sums, sums_step, out, out_row, out_column, bias, bias_row, bias_column, rows, columns, *flag = code.parameters
    real, whole = finishing.real, columns - columns % lanes

    def finish(start: Int | int, stop: Int, lanes: int, mask: Value = None) -> None:
        with code.count(start, stop, lanes) as column, code.count(0, rows) as row:
            loaded = vectors.load(code, sums + (row * sums_step + column * real.itemsize), real, lanes)
            places = bias + (row * bias_row + column * bias_column), out + (row * out_row + column * out_column)
            finishing.write(code, loaded, *places, mask)

    with code.builder.if_else(flag[0] > 0) as (contiguous, scattered):
        with contiguous:
            finish(0, whole, lanes)
            finish(whole, columns, lanes, vectors.lanes_below(code, columns - whole, lanes))
        with scattered:
            finish(0, columns, 1)
    code.finish()
    return module
