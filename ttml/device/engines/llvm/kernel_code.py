"""Writes the loops of one kernel.

Sizes and strides are read at run time, so one function serves every shape. A row is covered by whole vectors: the
last is moved back to end at the row's end, and its repeated lanes are masked. So no access leaves a tensor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls, vectors
from ttml.device.engines.llvm.arithmetic import Evaluator, apply, fold
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.passes import Passes
from ttml.device.engines.llvm.target import Target
from ttml.device.engines.llvm.vectors import DType
from ttml.device.jobs import Source
from ttml.device.tracing import Graph, Node
from ttml.device.tracing.graph import identity

ROWS_AT_ONCE = 16  # each pass runs over this many rows before the next, so that their dependency chains overlap
SLOT = 8  # bytes of scratch for each value, whatever its dtype
FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of MXCSR


class Access(NamedTuple):
    """How an operand or output is reached along the row."""

    source: Source
    storage: DType | None
    step: Literal["fixed", "unit", "strided"]


class Variant(NamedTuple):
    """All that a kernel's code depends on."""

    graph: Graph
    accesses: tuple[Access, ...]  # operands, then outputs
    lanes: int
    ragged: bool  # the width is no multiple of `lanes`, and the kernel reduces along the row
    flush_denormals: bool
    cpu: Target

    @property
    def passes(self) -> Passes:
        moving = (position for position, access in enumerate(self.accesses) if access.step != "fixed")
        return Passes(self.graph, frozenset(moving))


class Split(NamedTuple):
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


class _Function(Code):
    """A function whose first parameter is the block of arguments: addresses, scratch, Split, steps, axes table."""

    def __init__(self, module: ir.Module, name: str, signature: str, variant: Variant) -> None:
        super().__init__(module, name, signature)
        self.variant, self.graph, self.passes = variant, variant.graph, variant.passes
        self.block: Pointer = self.parameters[0]
        count = len(variant.accesses)
        self.scratch = self.block.word(count).pointer()
        self.split = Split(*(self.block.word(count + 1 + number) for number in range(len(Split._fields))))
        self.steps = [self.block.word(count + 1 + len(self.split) + number) for number in range(count)]
        self.table = self.block + (2 * count + 1 + len(self.split)) * WORD
        self.starts = [self.block.word(number) for number in range(count)]
        self.outputs = list(enumerate(self.graph.outputs, count - len(self.graph.outputs)))
        self.totals = self.graph.find("across")
        evaluate = Evaluator(self, self.graph, self._number)
        self.uniform = {node: evaluate(node) for node in self.passes.uniform}

    def _number(self, node: Node) -> Value | None:
        if node.op == "input":
            return (self.block + node.detail * WORD).load(vectors.vector_type(node.dtype, 1))
        return self.splat(self.split.width.value, 1) if node.op == "width" else None

    def locate_row(self, row: Int) -> tuple[Int, list[Int]]:
        return self.locate(row, self.table, self.split.axes, len(self.starts))

    def band_of(self, band: Int) -> tuple[Int, Int]:
        first = band * self.split.band
        return first, self.choose((band + 1).equals(self.split.bands), self.split.width, first + self.split.band)

    @contextmanager
    def columns(self, band: tuple[Int, Int]) -> Iterator[tuple[Int, Int, Value]]:
        """For each vector of the band: how far in it is, its first column, and how many of its lanes are repeats."""
        first, stop = band
        last = stop - self.variant.lanes
        with self.count(0, stop - first, self.variant.lanes) as position:
            column = (first + position).at_most(last)
            yield position, column, first + position - column

    def fresh_lanes(self, repeats: Int) -> Value:
        kind = ir.VectorType(I32, self.variant.lanes)
        skipped = self.splat(self.builder.trunc(repeats.value, I32), kind.count)
        return self.builder.icmp_signed(">=", vectors.lane_numbers(kind), skipped)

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
            return vectors.cast(
                self, vectors.load(self, start, access.storage, lanes, step), access.storage, node.dtype
            )
        if access.step == "fixed":
            return self.splat(self.builder.trunc(offset.value, I32), 1)
        lanes, step = self.variant.lanes, self.steps[node.detail]
        first, apart = (self.splat(self.builder.trunc(v.value, I32), lanes) for v in (offset + column * step, step))
        return self.builder.add(first, self.builder.mul(apart, vectors.lane_numbers(first.type)))

    def write(
        self, position: int, node: Node, value: Value, offset: Int, column: Int | int, repeats: Int | None
    ) -> None:
        storage = self.variant.accesses[position].storage
        assert storage
        start, lanes, step = self._place(position, offset, column)
        stored = Variable(self, self.splat(vectors.cast(self, value, node.dtype, storage), lanes))
        if repeats and lanes > 1:
            # An output may be an operand too, so repeated lanes keep what the previous vector wrote.
            with self.builder.if_then(repeats > 0, likely=False):
                written = vectors.load(self, start, storage, lanes, step)
                stored.set(self.builder.select(self.fresh_lanes(repeats), stored.get(), written))
        vectors.store(self, start, stored.get(), step)

    def is_wide(self, position: int) -> bool:
        return self.variant.accesses[position].step != "fixed"

    def partials(self, slot: Int) -> Pointer:
        return self.scratch + (self.split.totals_start + slot * self.split.row_bytes * len(self.totals))

    def partial(self, partials: Pointer, node: Node, position: Int | int) -> Pointer:
        along = position * node.dtype.itemsize if node.wide else 0
        return partials + (self.split.row_bytes * self.totals.index(node) + along)

    def lanes_of(self, node: Node) -> int:
        return self.variant.lanes if node.wide else 1

    def start_value(self, node: Node, lanes: int) -> Value:
        return vectors.constant(vectors.vector_type(node.dtype, lanes), identity(node))


def load_value(code: Code, place: Pointer, node: Node, lanes: int) -> Value:
    """Read back a node's value from scratch, where booleans take a byte each."""
    held = vectors.held_as(node.dtype)
    return vectors.cast(code, vectors.load(code, place, held, lanes), held, node.dtype)


def save_value(code: Code, place: Pointer, node: Node, value: Value) -> None:
    place.store(vectors.cast(code, value, node.dtype, vectors.held_as(node.dtype)))


class _Finish(_Function):
    """`finish(arguments, group and band, first slot)`: combines the chunks' totals in order, and writes the results."""

    def write_body(self) -> ir.Function:
        _, number, slot = self.parameters
        _, offsets = self.locate_row(number // self.split.bands * self.split.group_rows)
        results = [(position, node) for position, node in self.outputs if node.total]
        with self.columns(self.band_of(number % self.split.bands)) as (at, column, _):
            evaluate = Evaluator(self, self.graph, lambda node: self._total(node, slot, at))
            for position, node in results:
                self.write(position, node, evaluate(node), offsets[position], column, None)
        return self.finish()

    def _total(self, node: Node, slot: Int, at: Int) -> Value | None:
        if node.op != "across":
            return self.uniform.get(node)
        total = Variable(self, self.start_value(node, self.lanes_of(node)))
        with self.count(0, self.split.chunks) as chunk:
            part = load_value(self, self.partial(self.partials(slot + chunk), node, at), node, self.lanes_of(node))
            total.set(apply(self, node.detail, node.dtype, total.get(), part))
        return total.get()


class _Task(_Function):
    """`task(arguments, task, thread)`: runs some units."""

    def write_body(self, finish: ir.Function | None) -> ir.Function:
        _, task, thread = self.parameters
        split = self.split
        self.reductions = self.graph.find("along")
        self.reduced = self.stack(max(len(self.reductions), 1) * ROWS_AT_ONCE * SLOT)
        self.saved = self.scratch + thread * split.thread_bytes
        first_unit = task * split.task_units
        with self._denormals(), self.count(first_unit, (first_unit + split.task_units).at_most(split.units)) as unit:
            number, chunk = unit // split.chunks, unit % split.chunks
            self.band = self.band_of(number % split.bands)
            slot = self.choose(split.chunks > 1, unit, thread)
            self.running = self.partials(slot)
            if finish:
                with self.columns(self.band) as (at, _, _):
                    for node in self.totals:
                        start = self.start_value(node, self.lanes_of(node))
                        save_value(self, self.partial(self.running, node, at), node, start)
            group_start, skipped = number // split.bands * split.group_rows, chunk * split.chunk_rows
            self._rows(group_start + skipped, group_start + (skipped + split.chunk_rows).at_most(split.group_rows))
            if finish:
                with self.builder.if_then(split.chunks.equals(1)):
                    self.call(finish, self.block, number, slot)
        return self.finish()

    @contextmanager
    def _denormals(self) -> Iterator[None]:
        if not (self.variant.flush_denormals and self.variant.cpu.is_x86):
            yield
            return
        before, during = self.stack(WORD), self.stack(WORD)
        self.call("llvm.x86.sse.stmxcsr", before)
        during.store(self.builder.or_(before.load(I32), I32(FLUSH_DENORMALS)))
        self.call("llvm.x86.sse.ldmxcsr", during)
        yield
        self.call("llvm.x86.sse.ldmxcsr", before)

    def _rows(self, first: Int, stop: Int) -> None:
        row = Counter(self, first)
        with self.repeat(lambda: row.get() < stop):
            index, offsets = self.locate_row(row.get())
            count = (stop - row.get()).at_most(self.table.word(0) - index).at_most(self.split.rows_at_once)
            strides = [self.table.word(1 + position) for position in range(len(offsets))]
            for level in range(self.passes.count):
                with self.count(0, count) as nth:
                    self._pass(level, nth, [at + nth * stride for at, stride in zip(offsets, strides, strict=True)])
            row.set(row.get() + count)

    def _reduced(self, node: Node, nth: Int) -> Pointer:
        return self.reduced + (nth + self.reductions.index(node) * ROWS_AT_ONCE) * SLOT

    def _saved(self, node: Node, nth: Int, at: Int) -> Pointer:
        slot = nth * len(self.passes.saved) + self.passes.saved.index(node)
        return self.saved + (slot * self.split.row_bytes + at * node.dtype.itemsize)

    def _accumulate(self, node: Node, value: Value, at: Int | int) -> None:
        place = self.partial(self.running, node, at)
        before = load_value(self, place, node, self.lanes_of(node))
        save_value(self, place, node, apply(self, node.detail, node.dtype, before, value))

    def _pass(self, level: int, nth: Int, offsets: list[Int]) -> None:
        """One row's work at one level: first what is the same along the row, then the loop over its columns."""
        passes, lanes = self.passes, self.variant.lanes

        def for_row(node: Node) -> Value | None:
            if node.op == "along":
                return load_value(self, self._reduced(node, nth), node, 1)
            if node.op == "input" and not node.weak:
                return self.read(node, offsets[node.detail], 0)
            return self.uniform.get(node)

        row = Evaluator(self, self.graph, for_row)
        outputs = [(n, node) for n, node in self.outputs if passes.level[node] == level and not node.total]
        totals = [node for node in self.totals if passes.level[node] == level]
        for position, node in outputs:
            if not self.is_wide(position):
                self.write(position, node, row(node), offsets[position], 0, None)
        for node in totals:
            if not node.wide:
                self._accumulate(node, row(node.args[0]), 0)

        outputs = [(position, node) for position, node in outputs if self.is_wide(position)]
        totals = [node for node in totals if node.wide]
        saved = [node for node in passes.saved if passes.level[node] == level]
        reductions = [node for node in self.reductions if passes.level[node] == level + 1]
        wanted = [*(node for _, node in outputs), *saved, *(node.args[0] for node in totals + reductions)]
        if not wanted:
            return
        for node in Graph(tuple(wanted)).nodes:
            if node not in passes.varying:
                row(node)  # written before the loop; the code generator drops any that goes unused
        running = {node: Variable(self, self.start_value(node, lanes)) for node in reductions}
        with self.columns(self.band) as (at, column, repeats):

            def for_column(node: Node) -> Value | None:
                if node not in passes.varying:
                    return row(node)
                if node in passes.saved and passes.level[node] < level:
                    return load_value(self, self._saved(node, nth, at), node, lanes)
                return self.read(node, offsets[node.detail], column) if node.op == "input" else None

            evaluate = Evaluator(self, self.graph, for_column)
            for node in wanted:
                evaluate(node)  # before any store, which may overwrite an operand
            for node in saved:
                save_value(self, self._saved(node, nth, at), node, evaluate(node, lanes))
            for node, total in running.items():
                value = evaluate(node.args[0], lanes)
                if self.variant.ragged:
                    value = self.builder.select(self.fresh_lanes(repeats), value, self.start_value(node, lanes))
                total.set(apply(self, node.detail, node.dtype, value, total.get()))
            for node in totals:
                self._accumulate(node, evaluate(node.args[0], lanes), at)
            for position, node in outputs:
                self.write(position, node, evaluate(node), offsets[position], column, repeats)
        for node, total in running.items():
            save_value(self, self._reduced(node, nth), node, fold(self, node.detail, node.dtype, total.get()))


def write_kernel(variant: Variant) -> ir.Module:
    module = ir.Module()
    finish = _Finish(module, "finish", "pii", variant).write_body() if variant.graph.find("across") else None
    task = _Task(module, "task", "pii", variant).write_body(finish)
    entry = _Function(module, "entry", "p", variant)
    split = entry.split
    calls.spread(entry, task, entry.block, split.tasks)
    if finish:
        with entry.builder.if_then(split.chunks > 1), entry.count(0, split.units // split.chunks) as number:
            entry.call(finish, entry.block, number, number * split.chunks)
    entry.finish()
    return module
