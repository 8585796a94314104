"""Writes the loops of one kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from ttml.device.engines.llvm import calls, vectors
from ttml.device.engines.llvm.arithmetic import Evaluator, apply, fold
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Int, Pointer, Value, Variable
from ttml.device.engines.llvm.kernel_access import KernelFunction, Variant
from ttml.device.kernels.tracing import Graph, Node

ROWS_AT_ONCE = 16  # each pass runs over this many rows before the next, so that their dependency chains overlap
ROWS_AHEAD = 4  # of what is prefetched
WIDE_TOTALS = 192  # columns: a row as long as this hides the wait for the last one's totals
SLOT = 8  # bytes of scratch for each value, whatever its dtype
FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of MXCSR


def load_value(code: Code, place: Pointer, node: Node, lanes: int) -> Value:
    """Read back a node's value from scratch, where booleans take a byte each."""
    held = vectors.held_as(node.dtype)
    return vectors.cast(code, vectors.load(code, place, held, lanes), held, node.dtype)


def save_value(code: Code, place: Pointer, node: Node, value: Value) -> None:
    place.store(vectors.cast(code, value, node.dtype, vectors.held_as(node.dtype)))


def _moved(offsets: list[Int], strides: list[Int], rows: Int | int) -> list[Int]:
    return [at + stride * rows for at, stride in zip(offsets, strides, strict=True)]


class _Finish(KernelFunction):
    """`finish(arguments, group and band, first slot)`: combines the chunks' totals in order, and writes the results."""

    def write_body(self) -> ir.Function:
        _, number, slot = self.parameters
        offsets = self.by_position(self.locate_row(number // self.split.bands * self.split.group_rows)[1])
        results = [(position, node) for position, node in self.outputs if node.total]
        with self.columns(self.band_of(number % self.split.bands)) as (at, column, _):
            evaluate = Evaluator(self, self.graph, lambda node: self._total(node, slot, at))
            for position, node in results:
                self.write(position, node, evaluate(node), offsets[position], column, None)
        return self.finish()

    def _total(self, node: Node, slot: Int, at: Int) -> Value | None:
        if node.op != "reduce_column":
            return self.uniform.get(node)
        total = Variable(self, self.start_value(node, self.lanes_of(node)))
        with self.count(0, self.split.chunks) as chunk:
            part = load_value(self, self.partial(self.partials(slot + chunk), node, at), node, self.lanes_of(node))
            total.set(apply(self, node.detail, node.dtype, total.get(), part))
        return total.get()


class _Task(KernelFunction):
    """`task(arguments, task, thread)`: runs some units."""

    def write_body(self, finish: ir.Function | None) -> ir.Function:
        _, task, thread = self.parameters
        split = self.split
        self.reductions = self.graph.find("reduce_row")
        self.reduced = self.stack(max(len(self.reductions), 1) * ROWS_AT_ONCE * SLOT)
        self.saved: Pointer = self.scratch + thread * split.thread_bytes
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
            if self._only_totals():
                with self.builder.if_else(self.split.width < WIDE_TOTALS) as (narrow, wide):
                    with narrow:
                        self._add_up(count, offsets, strides)
                    with wide:
                        self._passes(count, offsets, strides)
            else:
                self._passes(count, offsets, strides)
            row.set(row.get() + count)

    def _passes(self, count: Int, offsets: list[Int], strides: list[Int]) -> None:
        for level in range(self.passes.count):
            with self.count(0, count) as nth:
                here = _moved(offsets, strides, nth)
                self._pass(level, nth, self.by_position(here), self.by_position(_moved(here, strides, ROWS_AHEAD)))

    def _only_totals(self) -> bool:
        return (
            not self.reductions and all(node.total for node in self.graph.outputs) and all(n.wide for n in self.totals)
        )

    def _add_up(self, count: Int, offsets: list[Int], strides: list[Int]) -> None:
        """Go down a few rows for each vector of columns. In memory, a total would wait for its own last store."""
        lanes = self.variant.lanes
        with self.count(0, count, ROWS_AT_ONCE) as first, self.columns(self.band) as (at, column, _):
            places = {node: self.partial(self.running, node, at) for node in self.totals}
            totals = {node: Variable(self, load_value(self, place, node, lanes)) for node, place in places.items()}
            with self.count(first, count.at_most(first + ROWS_AT_ONCE)) as nth:
                here = self.by_position(_moved(offsets, strides, nth))

                def given(node: Node) -> Value | None:
                    is_read = node.op == "input" and not node.weak
                    return self.read(node, here[node.detail], column) if is_read else self.uniform.get(node)

                evaluate = Evaluator(self, self.graph, given)
                for node, total in totals.items():
                    total.set(apply(self, node.detail, node.dtype, total.get(), evaluate(node.args[0], lanes)))
            for node, total in totals.items():
                save_value(self, places[node], node, total.get())

    def _reduced(self, node: Node, nth: Int) -> Pointer:
        return self.reduced + (nth + self.reductions.index(node) * ROWS_AT_ONCE) * SLOT

    def _saved(self, node: Node, nth: Int, at: Int) -> Pointer:
        slot = nth * len(self.passes.saved) + self.passes.saved.index(node)
        offset: Int = at * node.dtype.itemsize + slot * self.split.row_bytes
        return self.saved + offset

    def _accumulate(self, node: Node, value: Value, at: Int | int) -> None:
        place = self.partial(self.running, node, at)
        before = load_value(self, place, node, self.lanes_of(node))
        save_value(self, place, node, apply(self, node.detail, node.dtype, before, value))

    def _pass(self, level: int, nth: Int, offsets: list[Int], later: list[Int]) -> None:
        """One row's work at one level: first what is the same along the row, then the loop over its columns."""
        passes, lanes = self.passes, self.variant.lanes

        def for_row(node: Node) -> Value | None:
            if node.op == "reduce_row":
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
            if self.variant.prefetches:
                self.prefetch_operands(later, column)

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
    finish = _Finish(module, "finish", "pii", variant).write_body() if variant.graph.find("reduce_column") else None
    task = _Task(module, "task", "pii", variant).write_body(finish)
    entry = KernelFunction(module, "entry", "pi", variant)
    split = entry.split
    calls.parallel_for(entry, task, split.tasks)
    if finish:
        with entry.builder.if_then(split.chunks > 1), entry.count(0, split.units // split.chunks) as number:
            entry.call(finish, entry.block, number, number * split.chunks)
    entry.finish()
    return module
