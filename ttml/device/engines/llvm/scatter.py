"""Scatter-add. Each task owns a stretch of the indexed axis, so sums keep their order and no index strays outside."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.llvm import calls, target, vectors
from ttml.device.engines.llvm.arithmetic import apply
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Int
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.jobs import Executable, ScatterJob, Source
from ttml.device.tensor.strides import merge_axes

OPERANDS = 3  # the values, the index and the output
LANES = 16
STEPS = 20  # of work, for each element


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


def _write_task(module: ir.Module, storages: tuple[DType, ...]) -> ir.Function:
    code = Code(module, "task", "pii")
    block, task, _ = code.parameters
    split = ScatterSplit(*(block.word(OPERANDS + 1 + number) for number in range(len(ScatterSplit._fields))))
    first, stop = split.places * task // split.tasks, split.places * (task + 1) // split.tasks
    given, whole, summed = storages
    with code.count(0, split.rows) as row:
        _, offsets = code.locate(row, block + (OPERANDS + 1 + len(split)) * WORD, split.axes, OPERANDS)
        values, index, out = (block.word(number).pointer() + offset for number, offset in enumerate(offsets))
        done = Counter(code, 0)
        for lanes, end in (LANES, split.vector_columns), (1, split.columns):
            with code.count(done.get(), end, lanes) as column:
                read = vectors.load(code, index + column * split.index_step, whole, 1)
                place = Int(code, code.builder.extract_element(vectors.cast(code, read, whole, np.dtype("i8")), I32(0)))
                place = code.choose(place < 0, place + split.places, place)
                with code.builder.if_then(code.both(place >= first, place < stop)):
                    total = out + (column * split.out_step + place * split.place_step)
                    term = vectors.load(code, values + column * split.value_step, given, lanes)
                    terms = vectors.load(code, total, summed, lanes), vectors.cast(code, term, given, summed)
                    total.store(apply(code, "add", summed, *terms))
            done.set(end)
    return code.finish()


@functools.cache
def _compiled(cpu: target.Target, storages: tuple[DType, ...]) -> int:
    return calls.load_tasks(_write_task(ir.Module(), storages), OPERANDS + 1 + ScatterSplit._fields.index("tasks"), cpu)


def compile_scatter(job: ScatterJob) -> Executable:
    if not job.values.size or job.out.storage == np.float64:
        return numpy_engine.compile_scatter(job)
    specs, work = (job.values, job.index, job.out), job.values.size * STEPS
    beside = [0 if axis == job.axis else step for axis, step in enumerate(job.out.byte_strides)]
    (*rows, columns), strides = merge_axes(job.values.shape, [job.values.byte_strides, job.index.byte_strides, beside])
    steps = [each[-1] for each in strides]
    in_vectors = steps == [job.values.storage.itemsize, 0, job.out.storage.itemsize]
    split = ScatterSplit(
        rows=math.prod(rows),
        columns=columns,
        vector_columns=columns - columns % LANES if in_vectors else 0,
        value_step=steps[0],
        index_step=steps[1],
        out_step=steps[2],
        places=job.out.shape[job.axis],
        place_step=job.out.byte_strides[job.axis],
        tasks=min(work // SMALLEST_TASK + 1, settings.thread_count()) if in_vectors else 1,
        axes=len(rows) + 1,
    )
    table = calls.axes_table((1, *rows), [(0, *each[:-1]) for each in strides])
    entry = _compiled(target.current(), tuple(spec.storage for spec in specs))
    return calls.Call(entry, work, range(2), [Source.MEMORY] * 2, "qqq", [*split, *table], 0).executable()
