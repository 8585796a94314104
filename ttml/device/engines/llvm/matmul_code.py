"""Writes the matmul's loops.

A unit of work is one block of one output matrix. For each slab of the depth, the block's part of B is packed into
panels that stay in L2. Then a register tile runs down each panel, for one strip of A at a time. A is packed too, unless
it is stored as the tile reads it.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls
from ttml.device.engines.llvm.code import WORD, Code, Int, Pointer
from ttml.device.engines.llvm.tile import UNROLL, Tile

OPERANDS = 4  # a, b, bias and out


class MatmulSplit(NamedTuple):
    """The product's sizes, how it is cut up, and the routines that suit its operands. Steps are in bytes."""

    rows: Any
    columns: Any
    depth: Any  # in words, as is `slab`
    odd: Any  # 1 if the last word is half of a pair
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
    a_in_place: Any
    contiguous: Any  # whether the rows of the output and the bias are
    pack_a: Any
    pack_b: Any
    pack_half: Any
    tile: Any
    unpack: Any
    axes: Any


class _Task(Code):
    """`task(arguments, task, thread)`. The arguments are four addresses, the scratch, the split and an axes table."""

    def __init__(self, module: ir.Module, tile: Tile) -> None:
        super().__init__(module, "task", "pii")
        self.tile = tile
        block, task, thread = self.parameters
        self.split = split = MatmulSplit(
            *(block.word(OPERANDS + 1 + number) for number in range(len(MatmulSplit._fields)))
        )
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
            last = (start + depth).equals(split.depth)
            odd = self.choose(last, split.odd, 0)
            self._pack_b(b + start * split.b_word, depth, odd, columns)
            with self.count(0, rows, tile.strip) as top:
                source = a + (top * split.a_row + start * split.a_word)
                strip, a_row = self._strip(source, (rows - top).at_most(tile.strip), depth, odd)
                # With one slab, no sums outlive their tile, so all use the same cached memory.
                kept = self.choose(split.slab < split.depth, 1, 0)
                with (
                    self.count(0, columns, tile.columns) as left,
                    self.count(top, rows.at_most(top + tile.strip), tile.rows) as row,
                ):
                    height, width = (rows - row).at_most(tile.rows), (columns - left).at_most(tile.columns)
                    whole = self.both(height.equals(tile.rows), width.equals(tile.columns), split.contiguous > 0)
                    sums = self.sums + (row * split.sums_step + left * tile.word) * kept, split.sums_step
                    target = out + (row * split.out_row + left * split.out_column), split.out_row
                    added = bias + (row * split.bias_row + left * split.bias_column), split.bias_row
                    turn = left // tile.columns * (tile.strip // tile.rows) + (row - top) // tile.rows
                    upcoming = self._upcoming(source + tile.strip * split.a_row, turn), split.a_word
                    factors = (
                        strip + (row - top) * a_row,
                        a_row,
                        height,
                        self.packed_b + left * depth * tile.word,
                        depth,
                    )
                    finished = self.choose(self.both(last, whole), 1, 0)
                    self.call(split.tile, *factors, *sums, start, *upcoming, *target, *added, finished)
                    with self.builder.if_then(self.both(last, self.builder.not_(whole))):
                        steps = *target, split.out_column, *added, split.bias_column
                        self.call(split.unpack, *sums, *steps, height, width, split.contiguous)

    def _upcoming(self, next_strip: Pointer, turn: Int) -> Pointer:
        """Where a tile starts to prefetch. Successive tiles take turns to cover the next strip of A."""
        strip, split = self.tile.strip, self.split
        by_columns: Int = turn % UNROLL * split.a_word + (strip - 1) * split.a_row
        offset: Int = turn % strip * split.a_row if self.tile.a_by_rows else by_columns
        return next_strip + offset

    def _strip(self, a: Pointer, rows: Int, depth: Int, odd: Int) -> tuple[Pointer, Int]:
        """Where the tile reads these rows of A, and the bytes from one to the next."""
        split, (row_step, word_step) = self.split, self.tile.a_steps
        in_place = split.a_in_place > odd

        def pack(routine: Int, word: Int | int, words: Int | int) -> None:
            target, source = self.packed_a + word * word_step, a + word * split.a_word
            if self.tile.a_by_rows:
                self.call(routine, target, row_step, source, split.a_row, split.a_word, split.a_pair, rows, words)
            else:
                self.call(routine, target, word_step, source, split.a_word, split.a_row, split.a_pair, words, rows)

        with self.builder.if_then(self.builder.not_(in_place)):
            pack(split.pack_a, 0, depth - odd)
            with self.builder.if_then(odd > 0):
                pack(split.pack_half, depth - 1, 1)
        strip = Pointer(self, self.builder.select(in_place, a.value, self.packed_a.value))
        return strip, self.choose(in_place, split.a_row, row_step)

    def _pack_b(self, b: Pointer, depth: Int, odd: Int, columns: Int) -> None:
        split, width = self.split, self.tile.columns

        def pack(routine: Int, word: Int, words: Int | int) -> None:
            with self.count(0, columns, width) as left:
                panel = self.packed_b + (left * depth + word * width) * self.tile.word
                source = b + (word * split.b_word + left * split.b_column), split.b_word, split.b_column, split.b_pair
                self.call(routine, panel, self.tile.word * width, *source, words, (columns - left).at_most(width))

        with self.count(0, depth - odd, split.b_slice) as word:
            pack(split.pack_b, word, (depth - odd - word).at_most(split.b_slice))
        with self.builder.if_then(odd > 0):
            pack(split.pack_half, depth - 1, 1)


@functools.cache
def compiled(tile: Tile) -> int:
    return calls.load_tasks(
        _Task(ir.Module(), tile).finish(), OPERANDS + 1 + MatmulSplit._fields.index("tasks"), tile.cpu
    )
