"""Writes the matmul's loops.

A unit of work is one block of one output matrix. For each slab of the depth, the block's part of B is packed into
panels that stay in L2. Then A is packed a strip at a time, and a register tile runs down each panel.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls, vectors
from ttml.device.engines.llvm.arithmetic import intrinsic
from ttml.device.engines.llvm.code import F32, WORD, Code, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.target import Target

UNROLL = 4
OPERANDS = 4  # a, b, bias and out


class _BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for LLVM's bfloat."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


class Tile(NamedTuple):
    """All that the loops depend on. The register tile is `rows` by two vectors."""

    cpu: Target
    paired: bool  # words are pairs of bfloat16, for the dot-product instruction
    a_by_rows: bool  # A is packed with its depth contiguous, as it is stored

    @property
    def rows(self) -> int:
        return 6 if self.cpu.registers == 16 else 8

    @property
    def columns(self) -> int:
        return 2 * self.cpu.lanes

    @property
    def strip(self) -> int:
        """Rows of A that are packed together. With `deepest_slab`, it keeps them in L1."""
        return self.rows * (2 if self.a_by_rows else 4)

    @property
    def deepest_slab(self) -> int:
        return 256 if self.a_by_rows else 128

    @property
    def a_steps(self) -> tuple[int, int]:
        """Bytes from one row of packed A to the next, and from one word of its depth. Rows avoid sharing cache sets."""
        return (4 * (self.deepest_slab + 16), 4) if self.a_by_rows else (4, 4 * self.strip)

    @property
    def a_bytes(self) -> int:
        return 4 * self.strip * (self.deepest_slab + 16)


class Split(NamedTuple):
    """The product's sizes, how it is cut up, and the routines that suit its operands. Steps are in bytes."""

    rows: Any
    columns: Any
    depth: Any  # in words, as is `slab`
    block_rows: Any
    block_columns: Any
    slab: Any
    b_slice: Any  # words of depth packed into one panel before the next, so that B is read in the order it is stored
    row_blocks: Any
    column_blocks: Any
    units: Any
    task_units: Any
    tasks: Any
    thread_bytes: Any
    sums_start: Any
    sums_step: Any
    a_row: Any
    a_word: Any
    a_pair: Any
    b_word: Any
    b_column: Any
    b_pair: Any
    bias_row: Any
    bias_column: Any
    out_row: Any
    out_column: Any
    pack_a: Any
    pack_b: Any
    unpack: Any
    axes: Any


def multiply_add(code: Code, tile: Tile, total: Value, a: Value, b: Value) -> Value:
    if not tile.paired:
        return intrinsic(code, "fmuladd", a, b, total)
    a, b = code.builder.bitcast(a, _PAIRS), code.builder.bitcast(b, _PAIRS)
    return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total, a, b, returns=total.type)


def _write_tile(module: ir.Module, tile: Tile) -> ir.Function:
    """`tile(a, panel, sums, sums' row step, depth, whether to add to the sums, what to prefetch, its step)`."""
    code = Code(module, "tile", "pppiiipi")
    code.function.attributes.add("noinline")
    a, panel, sums, sums_step, depth, resumed, upcoming, upcoming_step = code.parameters
    kind, (row_step, word_step) = ir.VectorType(F32, tile.cpu.lanes), tile.a_steps
    cells = [(row, half * 4 * kind.count) for row in range(tile.rows) for half in range(2)]
    totals = {cell: Variable(code, vectors.constant(kind, 0)) for cell in cells}
    with code.builder.if_then(resumed > 0):
        for (row, offset), total in totals.items():
            total.set((sums + (sums_step * row + offset)).load(kind))

    def step(left: Pointer, right: Pointer) -> None:
        b = {offset: (right + offset).load(kind) for _, offset in cells[:2]}
        for row in range(tile.rows):
            factor = code.splat((left + row * row_step).load(F32), kind.count)
            for offset, vector in b.items():
                totals[row, offset].set(multiply_add(code, tile, totals[row, offset].get(), factor, vector))

    unrolled = depth - depth % UNROLL
    for start, stop, count in ((0, unrolled, UNROLL), (unrolled, depth, 1)):
        with code.count(start, stop, count) as word:
            left, right = a + word * word_step, panel + word * (4 * tile.columns)
            if count > 1:
                code.prefetch(upcoming + word * upcoming_step)
            for ahead in range(count):
                step(left + ahead * word_step, right + ahead * 4 * tile.columns)
    for (row, offset), total in totals.items():
        (sums + (sums_step * row + offset)).store(total.get())
    return code.finish()


class _Task(Code):
    """`task(arguments, task, thread)`. The arguments are four addresses, the scratch, a Split and an axes table."""

    def __init__(self, module: ir.Module, tile: Tile) -> None:
        super().__init__(module, "task", "pii")
        self.tile, self.run_tile = tile, _write_tile(module, tile)
        block, task, thread = self.parameters
        self.split = split = Split(*(block.word(OPERANDS + 1 + number) for number in range(len(Split._fields))))
        self.packed_a = block.word(OPERANDS).pointer() + thread * split.thread_bytes
        self.packed_b, self.sums = self.packed_a + tile.a_bytes, self.packed_a + split.sums_start
        first = task * split.task_units
        with self.count(first, (first + split.task_units).at_most(split.units)) as unit:
            blocks = split.row_blocks * split.column_blocks
            table = block + (OPERANDS + 1 + len(split)) * WORD
            _, offsets = self.locate(unit // blocks, table, split.axes, OPERANDS)
            a, b, bias, out = (block.word(number).pointer() + offset for number, offset in enumerate(offsets))
            top = unit % blocks // split.column_blocks * split.block_rows
            left = unit % split.column_blocks * split.block_columns
            self._block(
                a + top * split.a_row,
                b + left * split.b_column,
                bias + (top * split.bias_row + left * split.bias_column),
                out + (top * split.out_row + left * split.out_column),
                (split.rows - top).at_most(split.block_rows),
                (split.columns - left).at_most(split.block_columns),
            )

    def _block(self, a: Pointer, b: Pointer, bias: Pointer, out: Pointer, rows: Int, columns: Int) -> None:
        split, tile = self.split, self.tile
        with self.count(0, split.depth, split.slab) as start:
            depth = (split.depth - start).at_most(split.slab)
            self._pack_b(b + start * split.b_word, depth, columns)
            with self.count(0, rows, tile.strip) as top:
                height = (rows - top).at_most(tile.strip)
                source = a + (top * split.a_row + start * split.a_word)
                self._pack_a(source, height, depth)
                # With one slab, no sums outlive their strip, so each strip reuses the same cached memory.
                sums = self.sums + self.choose(split.slab < split.depth, top, 0) * split.sums_step
                with self.count(0, columns, tile.columns) as left, self.count(0, height, tile.rows) as row:
                    strip, panel = self.packed_a + row * tile.a_steps[0], self.packed_b + left * depth * 4
                    corner = sums + (row * split.sums_step + left * 4)
                    turn = left // tile.columns * (tile.strip // tile.rows) + row // tile.rows
                    upcoming = self._upcoming(source + tile.strip * split.a_row, turn), split.a_word
                    self.call(self.run_tile, strip, panel, corner, split.sums_step, depth, start, *upcoming)
                with self.builder.if_then((start + depth).equals(split.depth)):
                    target = (out + top * split.out_row, split.out_row, split.out_column)
                    added = (bias + top * split.bias_row, split.bias_row, split.bias_column)
                    self.call(split.unpack, sums, split.sums_step, *target, *added, height, columns)

    def _upcoming(self, next_strip: Pointer, turn: Int) -> Pointer:
        """Where a tile starts to prefetch. Successive tiles take turns to cover the next strip of A."""
        if self.tile.a_by_rows:
            return next_strip + turn % self.tile.strip * self.split.a_row
        return next_strip + (turn % UNROLL * self.split.a_word + (self.tile.strip - 1) * self.split.a_row)

    def _pack_a(self, a: Pointer, rows: Int, depth: Int) -> None:
        split, (row_step, word_step) = self.split, self.tile.a_steps
        if self.tile.a_by_rows:
            self.call(split.pack_a, self.packed_a, row_step, a, split.a_row, split.a_word, split.a_pair, rows, depth)
        else:
            self.call(split.pack_a, self.packed_a, word_step, a, split.a_word, split.a_row, split.a_pair, depth, rows)

    def _pack_b(self, b: Pointer, depth: Int, columns: Int) -> None:
        split, width = self.split, self.tile.columns
        with self.count(0, depth, split.b_slice) as word, self.count(0, columns, width) as left:
            panel = self.packed_b + (left * depth + word * width) * 4
            source = (b + (word * split.b_word + left * split.b_column), split.b_word, split.b_column, split.b_pair)
            size = (depth - word).at_most(split.b_slice), (columns - left).at_most(width)
            self.call(split.pack_b, panel, 4 * width, *source, *size)


def write_matmul(tile: Tile) -> ir.Module:
    module = ir.Module()
    task = _Task(module, tile).finish()
    entry = Code(module, "entry", "pi")
    calls.spread(entry, task, entry.parameters[0].word(OPERANDS + 1 + Split._fields.index("tasks")))
    entry.finish()
    return module
