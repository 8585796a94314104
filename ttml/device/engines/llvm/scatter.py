"""Scatter and gather. Each index is tested, so that none strays outside, and those that would are counted.

A task owns some rows. Where rows write to the same places it owns some places instead, so that sums keep their order.
"""

import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.llvm import calls, target, threads, vectors
from ttml.device.engines.llvm.arithmetic import apply
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Int, Pointer, Value
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.jobs import Executable, GatherJob, IndexCheck, ScatterJob, Source
from ttml.device.tensor import Tensor
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import merge_axes

OPERANDS = 3  # the values, the index and the output
LANES = (64, 16, 4, 1)
STEPS = {True: 10, False: 50}  # of work for each element, by whether it moves in a slice


class Variant(NamedTuple):
    action: str  # "take", "put" or a ufunc's name
    storages: tuple[DType, ...]
    wraps: bool
    in_slices: bool  # a row's columns share one index, and lie side by side
    repeats: bool  # and share one value
    by_places: bool


class ScatterSplit(NamedTuple):
    """Steps are in bytes."""

    rows: Any
    columns: Any
    value_step: Any
    index_step: Any
    out_step: Any
    places: Any
    place_step: Any
    tasks: Any
    axes: Any


@functools.cache
def _strays() -> ctypes.c_int64:
    """It rises whenever an index is out of range. Nothing resets it, so threads cannot hide each other's."""
    return ctypes.c_int64.from_address(threads.lasting_memory(WORD))


class _Task(Code):
    def __init__(self, variant: Variant) -> None:
        super().__init__(ir.Module(), "task", "pii")
        self.variant, self.block = variant, self.parameters[0]
        self.split = ScatterSplit(*(self.block.word(OPERANDS + 1 + n) for n in range(len(ScatterSplit._fields))))

    def _share(self, count: Int) -> tuple[Int, Int]:
        task = self.parameters[1]
        return count * task // self.split.tasks, count * (task + 1) // self.split.tasks

    def write_body(self) -> ir.Function:
        split, table = self.split, self.block + (OPERANDS + 1 + len(self.split)) * WORD
        starts = [self.block.word(number).pointer() for number in range(OPERANDS)]
        steps = [table.word(1 + number) for number in range(OPERANDS)]
        self.own_places = self._share(split.places)
        first, stop = (0, split.rows) if self.variant.by_places else self._share(split.rows)
        row = Counter(self, first)
        with self.repeat(lambda: row.get() < stop):
            inner, offsets = self.locate(row.get(), table, split.axes, OPERANDS)
            count = (stop - row.get()).at_most(table.word(0) - inner)
            with self.count(0, count) as nth:
                self._row(*(start + (at + nth * step) for start, at, step in zip(starts, offsets, steps, strict=True)))
            row.set(row.get() + count)
        return self.finish()

    def _row(self, values: Pointer, index: Pointer, out: Pointer) -> None:
        split = self.split
        if not self.variant.in_slices:
            with self.count(0, split.columns) as column, self._place(index + column * split.index_step) as skip:
                self._move(values + column * split.value_step, out + column * split.out_step, skip, 1)
            return
        with self._place(index) as skip:
            done = Counter(self, 0)
            for lanes in LANES:
                with self.count(done.get(), split.columns - (lanes - 1), lanes) as column:
                    self._move(values + column * split.value_step, out + column * split.out_step, skip, lanes)
                    done.set(column + lanes)

    @contextmanager
    def _place(self, index: Pointer) -> Iterator[Int]:
        """The bytes to the place that an index names. The block runs only if that place is this task's."""
        builder, whole, places = self.builder, self.variant.storages[1], self.split.places
        read = vectors.cast(self, vectors.load(self, index, whole, 1), whole, np.dtype(np.int64))
        place = Int(self, builder.extract_element(read, I32(0)))
        if self.variant.wraps:
            place = self.choose(place < 0, place + places, place)
        is_inside = builder.icmp_unsigned("<", place.value, places.value)
        with builder.if_else(is_inside, likely=True) as (inside, outside):
            with outside:
                strays = self.linked("strays", ctypes.addressof(_strays())).pointer()
                strays.store((strays.word(0) + 1).value)
            with inside, builder.if_then(self._owns(place)) if self.variant.by_places else nullcontext():
                yield place * self.split.place_step

    def _owns(self, place: Int) -> Value:
        first, stop = self.own_places
        return self.both(place >= first, place < stop)

    def _move(self, source: Pointer, into: Pointer, skip: Int, lanes: int) -> None:
        action, (given, _, stored) = self.variant[:2]
        source, into = (source + skip, into) if action == "take" else (source, into + skip)
        loaded = vectors.load(self, source, given, 1 if self.variant.repeats else lanes)
        value = self.splat(vectors.cast(self, loaded, given, stored), lanes)
        if action not in ("take", "put"):
            value = apply(self, action, stored, vectors.load(self, into, stored, lanes), value)
        into.store(value)


@functools.cache
def _compiled(cpu: target.Target, variant: Variant) -> int:
    return calls.load_tasks(_Task(variant).write_body(), OPERANDS + 1 + ScatterSplit._fields.index("tasks"), cpu)


def compile_scatter(job: ScatterJob) -> Executable:
    if not job.values.size or not (job.op or job.values.storage == job.out.storage):
        return numpy_engine.compile_scatter(job)
    return _compile(job, job.op or "put", job.out)


def compile_gather(job: GatherJob) -> Executable:
    if not job.out.size or job.values.storage != job.out.storage:
        return numpy_engine.compile_gather(job)
    return _compile(job, "take", job.values)


def _checking(run: Executable, check: IndexCheck, ahead: bool) -> Executable:
    """Waits for the launch, to see whether an index strayed.

    With `ahead`, indices that the host wrote are checked first instead, so that Python can go on meanwhile.
    """
    strays = _strays()

    def checked(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        if ahead and operands[1].buffer.uploaded:
            check(operands[1].stored())
            run(operands, outputs)
            return
        before = strays.value
        run(operands, outputs)
        pool.settle()
        if strays.value != before:
            check(operands[1].stored())

    return checked


def _compile(job: ScatterJob | GatherJob, action: str, indexed: Spec) -> Executable:
    specs = job.values, job.index, job.out
    walks = [spec.byte_strides for spec in specs]
    walks[0 if action == "take" else 2] = tuple(
        step * (axis != job.axis) for axis, step in enumerate(indexed.byte_strides)
    )
    (*rows, columns), strides = merge_axes(job.index.shape, walks)
    steps = [each[-1] for each in strides]
    in_slices = steps[0] in (0, job.values.storage.itemsize) and steps[1:] == [0, job.out.storage.itemsize]
    rows_meet, work = not all(strides[2][:-1]), job.index.size * STEPS[in_slices]
    tasks = min(work // SMALLEST_TASK + 1, settings.thread_count()) if in_slices or not rows_meet else 1
    split = ScatterSplit(
        rows=math.prod(rows),
        columns=columns,
        value_step=steps[0],
        index_step=steps[1],
        out_step=steps[2],
        places=indexed.shape[job.axis],
        place_step=indexed.byte_strides[job.axis],
        tasks=tasks,
        axes=len(rows) + 1,
    )
    table = calls.axes_table((1, *rows), [(0, *each[:-1]) for each in strides])
    storages = tuple(spec.storage for spec in specs)
    variant = Variant(action, storages, job.wraps, in_slices, in_slices and not steps[0], in_slices and rows_meet)
    entry = _compiled(target.current(), variant)
    run = calls.Call(entry, work, range(2), [Source.MEMORY] * 2, "qqq", [*split, *table], 0).executable()
    return _checking(run, job.check, in_slices and work >= SMALLEST_TASK) if job.check else run
