"""How a kernel's code finds its arguments, and reads and writes its tensors.

Sizes and strides are read at run time, so one function serves every shape. A row is covered by whole vectors: the
last is masked, or moved back to end at the row's end with its repeated lanes left out. So no access leaves a tensor.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.arithmetic import Evaluator
from ttml.device.engines.llvm.code import I32, WORD, Code, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.passes import Passes
from ttml.device.engines.llvm.target import Target
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.graph import identity
from ttml.device.kernels.jobs import Source
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.settings import PLANS_KEPT

Step = Literal["fixed", "unit", "reversed", "strided"]
Edge = Literal["even", "masked", "moved back"]
"""What becomes of a row's last vector. An even row is known to have no lanes to spare."""


class Access(NamedTuple):
    """How an operand or output is reached along the row."""

    source: Source
    storage: DType | None
    step: Step
    walk: int  # its column of the axes table, which tensors of equal strides may share


_passes = functools.lru_cache(PLANS_KEPT)(Passes)  # or each new shape would work them out again


class Variant(NamedTuple):
    """All that a kernel's code depends on."""

    graph: Graph
    accesses: tuple[Access, ...]  # operands, then outputs
    lanes: int
    ragged: bool  # the width is no multiple of `lanes`, and the kernel reduces along the row
    edge: Edge
    prefetches: bool  # its operands' later rows
    flush_denormals: bool
    cpu: Target

    @property
    def passes(self) -> Passes:
        moving = (position for position, access in enumerate(self.accesses) if access.step != "fixed")
        return _passes(self.graph, frozenset(moving))


class KernelSplit(NamedTuple):
    """How a launch is cut up. A unit is one chunk of one group's rows, in one band of columns."""

    width: Any
    band: Any  # columns in each band; the last takes those left over too
    bands: Any
    group_rows: Any
    chunk_rows: Any
    chunks: Any
    units: Any
    task_units: Any
    tasks: Any
    rows_at_once: Any
    row_bytes: Any  # of scratch, for one value across a band
    thread_bytes: Any  # of scratch, for a thread's saved values; the partial totals follow those of all threads
    totals_start: Any
    axes: Any


class KernelFunction(Code):
    """A function whose first parameter is the block of arguments: addresses, scratch, split, steps, axes table."""

    def __init__(self, module: ir.Module, name: str, signature: str, variant: Variant) -> None:
        super().__init__(module, name, signature)
        self.variant, self.graph, self.passes = variant, variant.graph, variant.passes
        self.block: Pointer = self.parameters[0]
        count = len(variant.accesses)
        self.scratch: Pointer = self.block.word(count).pointer()
        self.split = KernelSplit(*(self.block.word(count + 1 + number) for number in range(len(KernelSplit._fields))))
        self.steps = [self.block.word(count + 1 + len(self.split) + number) for number in range(count)]
        self.table = self.block + (2 * count + 1 + len(self.split)) * WORD
        self.starts = [self.block.word(number) for number in range(count)]
        self.outputs = list(enumerate(self.graph.outputs, count - len(self.graph.outputs)))
        self.mask: Value | None = None  # of the current vector's lanes, where the edge is masked
        self.totals = self.graph.find("reduce_column")
        evaluate = Evaluator(self, self.graph, self._number)
        self.uniform = {node: evaluate(node) for node in self.passes.uniform}

    def _number(self, node: Node) -> Value | None:
        if node.op == "input":
            return (self.block + node.detail * WORD).load(vectors.vector_type(node.dtype, 1))
        return self.splat(self.split.width.value, 1) if node.op == "width" else None

    def locate_row(self, row: Int) -> tuple[Int, list[Int]]:
        """The row's index along the innermost axis, and the offset of each walk."""
        return self.locate(row, self.table, self.split.axes, 1 + max(each.walk for each in self.variant.accesses))

    def by_position(self, walks: list[Int]) -> list[Int]:
        return [walks[access.walk] for access in self.variant.accesses]

    def band_of(self, band: Int) -> tuple[Int, Int]:
        first = band * self.split.band
        return first, self.choose((band + 1).equals(self.split.bands), self.split.width, first + self.split.band)

    @contextmanager
    def columns(self, band: tuple[Int, Int]) -> Iterator[tuple[Int, Int, Value]]:
        """For each vector of the band: how far in it is, its first column, and how many of its lanes are repeats."""
        (first, stop), lanes = band, self.variant.lanes
        with self.count(0, stop - first, lanes) as position:
            column = first + position
            if self.variant.edge == "masked":
                self.mask = vectors.lanes_below(self, (stop - column).at_most(lanes), lanes)
            elif self.variant.edge == "moved back":
                column = column.at_most(stop - lanes)
            yield position, column, first + position - column

    def fresh_lanes(self, repeats: Int) -> Value:
        return self.mask or self.builder.not_(vectors.lanes_below(self, repeats, self.variant.lanes))

    def _place(self, position: int, offset: Int, column: Int | int) -> tuple[Pointer, int, Int | None]:
        access, start = self.variant.accesses[position], self.starts[position].pointer() + offset
        if access.step == "fixed" or not access.storage:
            return start, 1, None
        if access.step == "unit":
            return start + column * access.storage.itemsize, self.variant.lanes, None
        return start + column * self.steps[position], self.variant.lanes, self.steps[position]

    def read(self, node: Node, offset: Int, column: Int | int) -> Value:
        access = self.variant.accesses[node.detail]
        if access.source is Source.MEMORY and access.storage:
            start, lanes, step = self._place(node.detail, offset, column)
            if access.step == "reversed":
                loaded = vectors.load(self, start + (1 - lanes) * access.storage.itemsize, access.storage, lanes)
                return vectors.cast(self, self.shuffle(loaded, loaded, range(lanes)[::-1]), access.storage, node.dtype)
            if self.mask and lanes > 1:
                loaded = vectors.masked_load(self, start, access.storage, self.mask)
            else:
                loaded = vectors.load(self, start, access.storage, lanes, step)
            return vectors.cast(self, loaded, access.storage, node.dtype)
        if access.step == "fixed":
            return self.splat(self.builder.trunc(offset.value, I32), 1)
        lanes, step = self.variant.lanes, self.steps[node.detail]
        first, apart = (self.splat(self.builder.trunc(v.value, I32), lanes) for v in (offset + column * step, step))
        return self.builder.add(first, self.builder.mul(apart, vectors.lane_numbers(first.type)))

    def prefetch_operands(self, offsets: list[Int], column: Int) -> None:
        for node in self.graph.find("input"):
            access = self.variant.accesses[node.detail]
            if access.source is Source.MEMORY and access.step == "unit":
                self.prefetch(self._place(node.detail, offsets[node.detail], column)[0])

    def write(
        self, position: int, node: Node, value: Value, offset: Int, column: Int | int, repeats: Int | None
    ) -> None:
        storage = self.variant.accesses[position].storage
        assert storage
        start, lanes, step = self._place(position, offset, column)
        stored = Variable(self, self.splat(vectors.cast(self, value, node.dtype, storage), lanes))
        if repeats and lanes > 1 and self.variant.edge == "moved back":
            # An output may be an operand too, so repeated lanes keep what the previous vector wrote.
            with self.builder.if_then(repeats > 0, likely=False):
                written = vectors.load(self, start, storage, lanes, step)
                stored.set(self.builder.select(self.fresh_lanes(repeats), stored.get(), written))
        if self.mask and lanes > 1:
            vectors.masked_store(self, start, stored.get(), self.mask)
        else:
            vectors.store(self, start, stored.get(), step)

    def is_wide(self, position: int) -> bool:
        return self.variant.accesses[position].step != "fixed"

    def partials(self, slot: Int) -> Pointer:
        offset: Int = slot * (self.split.row_bytes * len(self.totals)) + self.split.totals_start
        return self.scratch + offset

    def partial(self, partials: Pointer, node: Node, position: Int | int) -> Pointer:
        start: Pointer = partials + self.split.row_bytes * self.totals.index(node)
        return start + position * node.dtype.itemsize if node.wide else start

    def lanes_of(self, node: Node) -> int:
        return self.variant.lanes if node.wide else 1

    def start_value(self, node: Node, lanes: int) -> Value:
        return vectors.constant(vectors.vector_type(node.dtype, lanes), identity(node))
