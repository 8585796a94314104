"""The matmul's innermost loop: a tile of sums that stays in registers, from its first product to its rounding."""

import itertools
from typing import NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import intrinsic
from ttml.device.engines.llvm.code import Code, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.packing import Finishing, Words, load_words, stored_bytes
from ttml.device.engines.llvm.prefetch import LINE, Walk
from ttml.device.engines.llvm.target import Target
from ttml.device.engines.llvm.vectors import FLOAT32, DType

UNROLL = 4
VECTORS = 2


class _BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for LLVM's bfloat."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


class Tile(NamedTuple):
    """All that the loops depend on. The register tile is `rows` by `VECTORS`."""

    cpu: Target
    paired: bool  # words are pairs of bfloat16, for the dot-product instruction
    a_by_rows: bool  # A is read with its depth contiguous, as it is stored
    b_in_place: Words | None = None  # how B is stored, if it is read where it lies
    real: DType = FLOAT32  # of the sums. A word has its size

    @property
    def word(self) -> int:
        return self.real.itemsize

    @property
    def lanes(self) -> int:
        return self.cpu.lanes * FLOAT32.itemsize // self.word

    @property
    def rows(self) -> int:
        return 6 if self.cpu.registers == 16 else 8

    @property
    def columns(self) -> int:
        return VECTORS * self.lanes

    @property
    def strip(self) -> int:
        """Rows of A that go down each panel together. With `deepest_slab`, it keeps them in L1."""
        return 2 * self.rows

    @property
    def deepest_slab(self) -> int:
        return (1024 if self.a_by_rows else 512) // self.word

    @property
    def a_step(self) -> int:
        """Bytes from one row of packed A to the next, which avoid sharing cache sets; or else from one word."""
        return self.a_bytes // self.strip if self.a_by_rows else self.word * self.strip

    @property
    def a_bytes(self) -> int:
        return self.strip * (self.word * self.deepest_slab + 64)


def multiply_add(code: Code, tile: Tile, total: Value, a: Value, b: Value) -> Value:
    if not tile.paired:
        return intrinsic(code, "fmuladd", a, b, total)
    a, b = code.builder.bitcast(a, _PAIRS), code.builder.bitcast(b, _PAIRS)
    return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total, a, b, returns=total.type)


class _Sums(Code):
    """It takes these, in which a pair is an address and the bytes from one row to the next:

    A's pair, as it is stored, and its number of rows; the panel's pair, the bytes within one of its words, and its
    depth; the sums' pair, and whether to add them in; what to prefetch, and how far ahead in the output; the pairs of
    the output and the bias; and how many panels in a row to finish. Without any, it leaves one panel's sums.
    """

    def __init__(self, tile: Tile, finishing: Finishing | None, height: int, width: int) -> None:
        super().__init__(ir.Module(), "entry", "pii" + "piii" + "pii" + "pi" + "pipi" + "i")
        a, a_step, rows, panel, b_word, self.b_pair, self.depth, sums, sums_row, resumed, *rest = self.parameters
        upcoming, out_ahead, out, out_row, bias, bias_row, finished = rest
        self.tile, self.walk, self.height, self.width = tile, Walk(self, upcoming), height, width
        self.a_word = tile.word if tile.a_by_rows else a_step
        self.b_word = b_word if tile.b_in_place else tile.word * tile.columns
        # A may be read where it lies, so a tile that hangs over its last row takes that row again.
        offsets = [(rows - 1).at_most(row) * a_step if tile.a_by_rows else row * tile.word for row in range(height)]
        self.starts = [a + offset for offset in offsets]
        b_column = stored_bytes(tile.b_in_place) if tile.b_in_place else self.depth * tile.word
        with self.count(0, self.choose(finished > 0, finished, 1) * tile.columns, tile.columns) as left:
            if finishing:
                target, added = finishing.moved(out, bias, left)
                with self.builder.if_then(finished > 0):
                    self._prefetch(added, bias_row, finishing.bias_storage)
                with self.builder.if_then(self.both(finished > 0, out_ahead.differs(0))):
                    self._prefetch(target + out_ahead, out_row, finishing.storage)
            totals = self._multiplied(panel + left * b_column)
            cells = [(row, n * tile.lanes * tile.word, totals[row][n]) for row in range(height) for n in range(width)]
            # Each slab is summed from zero and added last. One running sum would round four times as much.
            with self.builder.if_then(resumed > 0):
                for row, offset, total in cells:
                    total.set(self.builder.fadd(total.get(), (sums + (sums_row * row + offset)).load(total.kind)))
            with self.builder.if_else(finished > 0) as (into_output, into_sums):
                with into_output:
                    if finishing:
                        for row, (first, last) in enumerate(totals):
                            whole = self.shuffle(first.get(), last.get(), range(tile.columns))
                            finishing.write(self, whole, added + bias_row * row, target + out_row * row)
                with into_sums:
                    for row, offset, total in cells:
                        (sums + (sums_row * row + offset)).store(total.get())

    def _prefetch(self, start: Pointer, row_step: Int, storage: DType | None) -> None:
        lines = range(0, storage.itemsize * self.tile.columns, LINE) if storage else ()
        for row, offset in itertools.product(range(self.height), lines):
            self.prefetch(start + (row_step * row + offset))

    def _multiplied(self, panel: Pointer) -> list[list[Variable]]:
        zeros = vectors.constant(vectors.vector_type(self.tile.real, self.tile.lanes), 0)
        totals = [[Variable(self, zeros) for _ in range(self.width)] for _ in range(self.height)]
        unrolled = self.depth - self.depth % UNROLL
        for start, stop, count in ((0, unrolled, UNROLL), (unrolled, self.depth, 1)):
            with self.count(start, stop, count) as word:
                lefts, right = [each + word * self.a_word for each in self.starts], panel + word * self.b_word
                if count > 1:
                    self.walk.step()
                for ahead in range(count):
                    self._step(totals, [left + ahead * self.a_word for left in lefts], right + ahead * self.b_word)
        return totals

    def _step(self, totals: list[list[Variable]], lefts: list[Pointer], right: Pointer) -> None:
        tile, lanes = self.tile, self.tile.lanes
        words = load_words(self, tile.b_in_place or tile.real, tile.real, right, self.b_pair, self.width * lanes)
        b = [self.shuffle(words, words, range(n * lanes, (n + 1) * lanes)) for n in range(self.width)]
        for left, row in zip(lefts, totals, strict=True):
            factor = self.splat(left.load(words.type.element), lanes)
            for vector, total in zip(b, row, strict=True):
                total.set(multiply_add(self, tile, total.get(), factor, vector))


def write_tile(tile: Tile, finishing: Finishing | None, low: bool = False, narrow: bool = False) -> ir.Module:
    """At an edge, a `low` tile has half the rows, and a `narrow` one has one vector. Those have no `finishing`."""
    return _Sums(tile, finishing, tile.rows // (1 + low), 1 if narrow else VECTORS).finish().module
