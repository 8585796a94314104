"""The matmul's innermost loop: a tile of sums that stays in registers, from its first product to its rounding."""

import itertools
from typing import NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import intrinsic
from ttml.device.engines.llvm.code import Code, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.packing import Finishing, Words, load_words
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


def write_tile(tile: Tile, finishing: Finishing | None, low: bool = False, narrow: bool = False) -> ir.Module:
    """At an edge, a `low` tile has half the rows, and a `narrow` one has one vector. Those have no `finishing`.

    The function takes these, in which a pair is an address and the bytes from one row to the next: A's pair, as it is
    stored, and its number of rows; the panel's pair, the bytes within one of its words, and its depth; the sums' pair,
    and whether to add them in; what to prefetch; the pairs of the output and the bias; and whether to finish into them.
    """
    module, height, width = ir.Module(), tile.rows // (1 + low), 1 if narrow else VECTORS
    code = Code(module, "entry", "pii" + "piii" + "pii" + "p" + "pipi" + "i")
    a, a_step, rows, panel, b_word, b_pair, depth, sums, sums_row, resumed, upcoming, *rest = code.parameters
    out, out_row, bias, bias_row, finished = rest
    kind, word_step = vectors.vector_type(tile.real, tile.lanes), tile.word if tile.a_by_rows else a_step
    b_word, walk = b_word if tile.b_in_place else tile.word * tile.columns, Walk(code, upcoming)
    totals = [[Variable(code, vectors.constant(kind, 0)) for _ in range(width)] for _ in range(height)]
    vector_bytes = tile.lanes * tile.word
    cells = [(row, n * vector_bytes, total) for row, each in enumerate(totals) for n, total in enumerate(each)]
    # A may be read where it lies, so a tile that hangs over its last row takes that row again.
    starts = [a + ((rows - 1).at_most(row) * a_step if tile.a_by_rows else row * tile.word) for row in range(height)]

    def step(lefts: list[Pointer], right: Pointer) -> None:
        words = load_words(code, tile.b_in_place or tile.real, tile.real, right, b_pair, width * tile.lanes)
        b = [code.shuffle(words, words, range(n * tile.lanes, (n + 1) * tile.lanes)) for n in range(width)]
        for left, row in zip(lefts, totals, strict=True):
            factor = code.splat(left.load(kind.element), kind.count)
            for vector, total in zip(b, row, strict=True):
                total.set(multiply_add(code, tile, total.get(), factor, vector))

    def prefetch(start: Pointer, row_step: Int, storage: DType | None) -> None:
        lines = range(0, storage.itemsize * tile.columns, LINE) if storage else ()
        for row, offset in itertools.product(range(height), lines):
            code.prefetch(start + (row_step * row + offset))

    if finishing:
        with code.builder.if_then(finished > 0):
            prefetch(bias, bias_row, finishing.bias_storage)
            prefetch(out + out_row * tile.strip, out_row, finishing.storage)
    unrolled = depth - depth % UNROLL
    for start, stop, count in ((0, unrolled, UNROLL), (unrolled, depth, 1)):
        with code.count(start, stop, count) as word:
            lefts, right = [each + word * word_step for each in starts], panel + word * b_word
            if count > 1:
                walk.step()
            for ahead in range(count):
                step([left + ahead * word_step for left in lefts], right + ahead * b_word)
    # Each slab is summed from zero and added last. One running sum over a long depth would round four times as much.
    with code.builder.if_then(resumed > 0):
        for row, offset, total in cells:
            total.set(code.builder.fadd(total.get(), (sums + (sums_row * row + offset)).load(kind)))
    if finishing:
        with code.builder.if_then(finished > 0):
            for row, (first, last) in enumerate(totals):
                whole = code.shuffle(first.get(), last.get(), range(tile.columns))
                finishing.write(code, whole, bias + bias_row * row, out + out_row * row)
            code.builder.ret_void()
    for row, offset, total in cells:
        (sums + (sums_row * row + offset)).store(total.get())
    code.finish()
    return module
