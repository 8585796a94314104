"""Writes the matmul's loops.

A unit of work is one block of one output matrix. For each slab of the depth, the block's part of B is packed into
panels that stay in L2. Then a register tile runs down each panel, for one strip of A at a time. A is packed too, unless
it is stored as the tile reads it, and so is B unless few rows would share the cost. Meanwhile the tiles prefetch the
next strip and the next slab.
"""

import functools
import itertools
from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls
from ttml.device.engines.llvm.code import WORD, Code, Counter, Int, Pointer, Value
from ttml.device.engines.llvm.prefetch import Queue, Region
from ttml.device.engines.llvm.tile import Tile

OPERANDS = 4  # a, b, bias and out
REGIONS = 2  # that are prefetched: a strip of A, and a slab of B
PREFETCHING_ROWS = 64  # the tiles of this many have turns enough to fetch a slab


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
    panels: Any  # that one call of the tile may finish: several if they are shallow, since a call has its cost
    row_blocks: Any
    column_blocks: Any
    sharing: Any  # units in a row that are the same block of different matrices, with one packed B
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
    out_ahead: Any  # to the place that is prefetched, if any is
    a_in_place: Any
    b_in_place: Any
    contiguous: Any  # whether the rows of the output and the bias are
    pack_a: Any
    pack_b: Any
    pack_half: Any
    tile: Any
    low_tile: Any
    narrow_tile: Any
    corner_tile: Any
    unpack: Any
    axes: Any


class _Block(NamedTuple):
    a: Pointer
    b: Pointer
    bias: Pointer
    out: Pointer
    rows: Int
    columns: Int


class _Task(Code):
    """`task(arguments, task, thread)`, on four addresses, the scratch, the split, the regions and an axes table."""

    def __init__(self, module: ir.Module, tile: Tile) -> None:
        super().__init__(module, "task", "pii")
        self.tile = tile
        self.arguments, task, thread = self.parameters
        words = (self.arguments.word(number) for number in itertools.count(OPERANDS + 1))
        self.split = split = MatmulSplit(*itertools.islice(words, len(MatmulSplit._fields)))
        self.regions = [Region(*itertools.islice(words, len(Region._fields))) for _ in range(REGIONS)]
        self.packed_a = self.arguments.word(OPERANDS).pointer() + thread * split.thread_bytes
        self.packed_b, self.sums = self.packed_a + tile.a_bytes, self.packed_a + split.sums_start
        self.upcoming = Queue(self, REGIONS, self.packed_a)
        first = task * split.task_units
        with self.count(first, (first + split.task_units).at_most(split.units)) as unit:
            block, following = self._locate(unit), self._locate(unit + 1)
            with self.count(0, split.depth, split.slab) as start:
                self._slab(block, following, start, self.both(unit > first, unit % split.sharing > 0))

    def _locate(self, unit: Int) -> _Block:
        split = self.split
        blocks = split.row_blocks * split.column_blocks
        unit, matrix = unit // split.sharing, unit % split.sharing
        table = self.arguments + (OPERANDS + 1 + len(split) + REGIONS * len(Region._fields)) * WORD
        _, offsets = self.locate(unit // blocks + matrix, table, split.axes, OPERANDS)
        a, b, bias, out = (self.arguments.word(number).pointer() + offset for number, offset in enumerate(offsets))
        top = unit % blocks // split.column_blocks * split.block_rows
        left = unit % split.column_blocks * split.block_columns
        return _Block(
            a + top * split.a_row,
            b + left * split.b_column,
            bias + (top * split.bias_row + left * split.bias_column),
            out + (top * split.out_row + left * split.out_column),
            (split.rows - top).at_most(split.block_rows),
            (split.columns - left).at_most(split.block_columns),
        )

    def _either(self, condition: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
        return Pointer(self, self.builder.select(condition, chosen.value, otherwise.value))

    def _slab(self, block: _Block, following: _Block, start: Int, is_packed: Value) -> None:
        split, tile, (of_a, of_b) = self.split, self.tile, self.regions
        depth = (split.depth - start).at_most(split.slab)
        last = (start + depth).equals(split.depth)
        odd = self.choose(last, split.odd, 0)
        a, b = block.a + start * split.a_word, block.b + start * split.b_word
        next_a = self._either(last, following.a, a + depth * split.a_word)
        next_b = self._either(last, following.b, b + depth * split.b_word)
        with self.builder.if_then(self.both(split.b_in_place.equals(0), self.builder.not_(is_packed))):
            self._pack_b(b, depth, odd, block.columns)
        # B is fetched as late as will do, or the strips of A would push it out again.
        b_from = (block.rows - block.rows.at_most(PREFETCHING_ROWS)) // tile.strip * tile.strip
        self.upcoming.put(1, next_b, of_b, b_from.equals(0))
        with self.count(0, block.rows, tile.strip) as top:
            below = top + tile.strip
            self.upcoming.put(0, self._either(below < block.rows, a + below * split.a_row, next_a), of_a)
            with self.builder.if_then(top.equals(b_from)):
                self.upcoming.put(1, next_b, of_b)
            strip, a_step = self._strip(a + top * split.a_row, (block.rows - top).at_most(tile.strip), depth, odd)
            with self.count(top, block.rows.at_most(below), tile.rows) as row:
                rows_of_a = strip + (row - top) * (a_step if tile.a_by_rows else tile.word), a_step
                left = Counter(self, 0)
                with self.repeat(lambda: left.get() < block.columns):
                    left.set(self._tile(block, rows_of_a, b, row, left.get(), start, depth))

    def _tile(
        self, block: _Block, a: tuple[Pointer, Int], b: Pointer, row: Int, left: Int, start: Int, depth: Int
    ) -> Int:
        """Gives the column at which the next tile begins."""
        split, tile = self.split, self.tile
        height, width = (block.rows - row).at_most(tile.rows), (block.columns - left).at_most(tile.columns)
        last = (start + depth).equals(split.depth)
        whole = self.both(height.equals(tile.rows), width.equals(tile.columns), split.contiguous > 0)
        # With one slab, no sums outlive their tile, so all use the same cached memory.
        sums = self.sums + self.choose(split.slab < split.depth, row * split.sums_step + left * tile.word, 0)
        target = block.out + (row * split.out_row + left * split.out_column), split.out_row
        added = block.bias + (row * split.bias_row + left * split.bias_column), split.bias_row
        low, narrow = height < tile.rows // 2 + 1, width < tile.lanes + 1
        # Where B is read in place, its last panel moves back to end where B does.
        repeats = (self.choose(narrow, tile.lanes, tile.columns) - width) * split.b_in_place
        packed = self.packed_b + left * depth * tile.word
        panel = self._either(split.b_in_place > 0, b + (left - repeats) * split.b_column, packed)
        upcoming = self.upcoming.front()
        routine = self.choose(narrow, split.narrow_tile, split.tile)
        routine = self.choose(low, self.choose(narrow, split.corner_tile, split.low_tile), routine)
        factors = *a, height, panel, split.b_word, split.b_pair, depth
        panels = ((block.columns - left) // tile.columns).at_most(split.panels)
        finished = self.choose(self.both(last, whole), panels, 0)
        self.call(routine, *factors, sums, split.sums_step, start, upcoming, split.out_ahead, *target, *added, finished)
        self.upcoming.advance(upcoming)
        with self.builder.if_then(self.both(last, self.builder.not_(whole))):
            steps = *target, split.out_column, *added, split.bias_column
            fresh = sums + repeats * tile.word
            self.call(split.unpack, fresh, split.sums_step, *steps, height, width, split.contiguous)
        following: Int = left + self.choose(finished > 0, finished, 1) * tile.columns
        return following

    def _strip(self, a: Pointer, rows: Int, depth: Int, odd: Int) -> tuple[Pointer, Int]:
        """Where the tile reads these rows of A, and the bytes from one to the next, or else from one word."""
        split, tile = self.split, self.tile
        steps = (split.a_row, split.a_word) if tile.a_by_rows else (split.a_word, split.a_row)
        # A tile reads whole words, and by columns it reads all its rows too.
        in_place = split.a_in_place > (odd if tile.a_by_rows else rows % tile.rows)

        def pack(routine: Int, word: Int | int, words: Int | int) -> None:
            target = self.packed_a + word * (tile.word if tile.a_by_rows else tile.a_step)
            sizes = (rows, words) if tile.a_by_rows else (words, rows)
            self.call(routine, target, tile.a_step, a + word * split.a_word, *steps, split.a_pair, *sizes)

        with self.builder.if_then(self.builder.not_(in_place)):
            pack(split.pack_a, 0, depth - odd)
            with self.builder.if_then(odd > 0):
                pack(split.pack_half, depth - 1, 1)
        return self._either(in_place, a, self.packed_a), self.choose(in_place, steps[0], tile.a_step)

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
