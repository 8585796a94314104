"""The matmul's innermost loop: a tile of sums that stays in registers, from its first product to its rounding."""

from typing import NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import intrinsic
from ttml.device.engines.llvm.code import Code, Pointer, Value, Variable
from ttml.device.engines.llvm.packing import Finishing
from ttml.device.engines.llvm.target import Target
from ttml.device.engines.llvm.vectors import FLOAT32, DType

UNROLL = 4


class _BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for LLVM's bfloat."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


class Tile(NamedTuple):
    """All that the loops depend on. The register tile is `rows` by `vectors`."""

    cpu: Target
    paired: bool  # words are pairs of bfloat16, for the dot-product instruction
    a_by_rows: bool  # A is read with its depth contiguous, as it is stored
    vectors: int = 2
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
        return self.vectors * self.lanes

    @property
    def strip(self) -> int:
        """Rows of A that go down each panel together. With `deepest_slab`, it keeps them in L1."""
        return self.rows * (2 if self.a_by_rows else 4)

    @property
    def deepest_slab(self) -> int:
        return (1024 if self.a_by_rows else 512) // self.word

    @property
    def a_steps(self) -> tuple[int, int]:
        """Bytes from one row of packed A to the next, and from one word of its depth. Rows avoid sharing cache sets."""
        return (self.a_bytes // self.strip, self.word) if self.a_by_rows else (self.word, self.word * self.strip)

    @property
    def a_bytes(self) -> int:
        return self.strip * (self.word * self.deepest_slab + 64)


def multiply_add(code: Code, tile: Tile, total: Value, a: Value, b: Value) -> Value:
    if not tile.paired:
        return intrinsic(code, "fmuladd", a, b, total)
    a, b = code.builder.bitcast(a, _PAIRS), code.builder.bitcast(b, _PAIRS)
    return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total, a, b, returns=total.type)


def write_tile(tile: Tile, finishing: Finishing) -> ir.Module:
    """A function of these, in which a pair is an address and the bytes from one row to the next:

    A's pair and its number of rows; the panel and its depth; the sums' pair, and whether to add them in; what to
    prefetch, and its step for each word; the pairs of the output and the bias; and whether to finish into the output.
    """
    module = ir.Module()
    code = Code(module, "entry", "pii" + "pi" + "pii" + "pi" + "pipi" + "i")
    a, a_row, rows, panel, depth, sums, sums_row, resumed, upcoming, upcoming_step, *rest = code.parameters
    out, out_row, bias, bias_row, finished = rest
    kind, (packed_row, word_step) = vectors.vector_type(tile.real, tile.lanes), tile.a_steps
    panel_row = tile.word * tile.columns
    offsets = range(0, panel_row, tile.word * tile.lanes)
    totals = [{offset: Variable(code, vectors.constant(kind, 0)) for offset in offsets} for _ in range(tile.rows)]
    cells = [(row, offset, total) for row, each in enumerate(totals) for offset, total in each.items()]
    # A may be read where it lies, so a tile that hangs over its last row takes that row again.
    starts = [a + ((rows - 1).at_most(row) * a_row if tile.a_by_rows else row * packed_row) for row in range(tile.rows)]

    def step(lefts: list[Pointer], right: Pointer) -> None:
        b = {offset: (right + offset).load(kind) for offset in offsets}
        for left, row in zip(lefts, totals, strict=True):
            factor = code.splat(left.load(kind.element), kind.count)
            for offset, total in row.items():
                total.set(multiply_add(code, tile, total.get(), factor, b[offset]))

    unrolled = depth - depth % UNROLL
    for start, stop, count in ((0, unrolled, UNROLL), (unrolled, depth, 1)):
        with code.count(start, stop, count) as word:
            lefts, right = [each + word * word_step for each in starts], panel + word * panel_row
            if count > 1:
                code.prefetch(upcoming + word * upcoming_step)
            for ahead in range(count):
                step([left + ahead * word_step for left in lefts], right + ahead * panel_row)
    # Each slab is summed from zero and added last. One running sum over a long depth would round four times as much.
    with code.builder.if_then(resumed > 0):
        for row, offset, total in cells:
            total.set(code.builder.fadd(total.get(), (sums + (sums_row * row + offset)).load(kind)))
    with code.builder.if_else(finished > 0) as (into_output, into_sums):
        with into_output:
            for row, each in enumerate(totals):
                first, *_, last = [total.get() for total in each.values()] * 2
                whole = code.shuffle(first, last, range(tile.columns))
                finishing.write(code, whole, bias + bias_row * row, out + out_row * row)
        with into_sums:
            for row, offset, total in cells:
                (sums + (sums_row * row + offset)).store(total.get())
    code.finish()
    return module
