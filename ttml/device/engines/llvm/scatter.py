"""Scatter and gather. Each index is tested, so that none strays outside.

A scatter's task owns a stretch of the indexed axis, so that sums keep their order. A gather's owns some rows.
"""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.llvm import calls, target, vectors
from ttml.device.engines.llvm.arithmetic import apply
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Int
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.jobs import Executable, GatherJob, ScatterJob, Source
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import merge_axes

OPERANDS = 3  # the values, the index and the output
LANES = 16
STEPS = 20  # of work, for each element

Action = Literal["add", "put", "take"]


class ScatterSplit(NamedTuple):
    """Steps are in bytes."""

    rows: Any
    columns: Any
    vector_columns: Any  # those that share one index and lie side by side, in whole vectors
    value_step: Any
    index_step: Any
    out_step: Any
    places: Any
    place_step: Any
    tasks: Any
    axes: Any


def _write_task(module: ir.Module, action: Action, storages: tuple[DType, ...]) -> ir.Function:
    code = Code(module, "task", "pii")
    block, task, _ = code.parameters
    split = ScatterSplit(*(block.word(OPERANDS + 1 + number) for number in range(len(ScatterSplit._fields))))

    def share(count: Int, divided: bool) -> tuple[Int | int, Int]:
        return (count * task // split.tasks, count * (task + 1) // split.tasks) if divided else (0, count)

    (first, stop), (given, whole, stored) = share(split.places, action != "take"), storages
    with code.count(*share(split.rows, action == "take")) as row:
        _, offsets = code.locate(row, block + (OPERANDS + 1 + len(split)) * WORD, split.axes, OPERANDS)
        values, index, out = (block.word(number).pointer() + offset for number, offset in enumerate(offsets))
        done = Counter(code, 0)
        for lanes, end in (LANES, split.vector_columns), (1, split.columns):
            with code.count(done.get(), end, lanes) as column:
                read = vectors.load(code, index + column * split.index_step, whole, 1)
                place = Int(code, code.builder.extract_element(vectors.cast(code, read, whole, np.dtype("i8")), I32(0)))
                if action == "add":
                    place = code.choose(place < 0, place + split.places, place)
                is_ours = code.builder.icmp_unsigned("<", (place - first).value, (stop - first).value)
                with code.builder.if_then(is_ours, likely=True):
                    source, into = values + column * split.value_step, out + column * split.out_step
                    if action == "take":
                        source += place * split.place_step
                    else:
                        into += place * split.place_step
                    value = vectors.cast(code, vectors.load(code, source, given, lanes), given, stored)
                    if action == "add":
                        value = apply(code, "add", stored, vectors.load(code, into, stored, lanes), value)
                    into.store(value)
            done.set(end)
    return code.finish()


@functools.cache
def _compiled(cpu: target.Target, *variant: Any) -> int:
    return calls.load_tasks(_write_task(ir.Module(), *variant), OPERANDS + 1 + ScatterSplit._fields.index("tasks"), cpu)


def compile_scatter(job: ScatterJob) -> Executable:
    if not job.values.size or not (job.adds or job.values.storage == job.out.storage):
        return numpy_engine.compile_scatter(job)
    return _compile(job, "add" if job.adds else "put", job.out)


def compile_gather(job: GatherJob) -> Executable:
    if not job.out.size or job.values.storage != job.out.storage:
        return numpy_engine.compile_gather(job)
    return _compile(job, "take", job.values)


def _compile(job: ScatterJob | GatherJob, action: Action, indexed: Spec) -> Executable:
    specs, work = (job.values, job.index, job.out), job.index.size * STEPS
    walks = [spec.byte_strides for spec in specs]
    walks[0 if action == "take" else 2] = tuple(
        step * (axis != job.axis) for axis, step in enumerate(indexed.byte_strides)
    )
    (*rows, columns), strides = merge_axes(job.index.shape, walks)
    steps = [each[-1] for each in strides]
    in_vectors = steps == [job.values.storage.itemsize, 0, job.out.storage.itemsize]
    split = ScatterSplit(
        rows=math.prod(rows),
        columns=columns,
        vector_columns=columns - columns % LANES if in_vectors else 0,
        value_step=steps[0],
        index_step=steps[1],
        out_step=steps[2],
        places=indexed.shape[job.axis],
        place_step=indexed.byte_strides[job.axis],
        tasks=min(work // SMALLEST_TASK + 1, settings.thread_count()) if in_vectors or action == "take" else 1,
        axes=len(rows) + 1,
    )
    table = calls.axes_table((1, *rows), [(0, *each[:-1]) for each in strides])
    entry = _compiled(target.current(), action, tuple(spec.storage for spec in specs))
    return calls.Call(entry, work, range(2), [Source.MEMORY] * 2, "qqq", [*split, *table], 0).executable()
