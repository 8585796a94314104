"""Running results along one axis. Several lines go together, since each waits on its own last step."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.llvm import calls, target, vectors
from ttml.device.engines.llvm.arithmetic import apply
from ttml.device.engines.llvm.code import WORD, Code, Counter, Variable
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.jobs import Executable, ScanJob, Source
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.strides import merge_axes

OPERANDS = 2  # the values and the output
LANES = {True: 16, False: 4}  # by whether the lines lie side by side
STEPS = 40  # of work, for each element


class ScanSplit(NamedTuple):
    """A unit is one vector of lines, or those left over at the end of a row of lines. Steps are in bytes."""

    units: Any
    row_units: Any
    lines: Any  # in each row
    length: Any
    first: Any  # where along its line a scan starts, and then its direction
    direction: Any
    value_line: Any
    out_line: Any
    value_step: Any
    out_step: Any
    tasks: Any
    axes: Any


def _write_task(module: ir.Module, op: str, given: DType, stored: DType, adjacent: bool) -> ir.Function:
    code = Code(module, "task", "pii")
    block, task, _ = code.parameters
    split = ScanSplit(*(block.word(OPERANDS + 1 + number) for number in range(len(ScanSplit._fields))))
    held = np.dtype(np.float64) if op in ("add", "multiply") else stored
    with code.count(split.units * task // split.tasks, split.units * (task + 1) // split.tasks) as unit:
        table = block + (OPERANDS + 1 + len(split)) * WORD
        _, offsets = code.locate(unit // split.row_units, table, split.axes, OPERANDS)
        values, out = (block.word(number).pointer() + offset for number, offset in enumerate(offsets))
        done = Counter(code, unit % split.row_units * LANES[adjacent])
        stop = (done.get() + LANES[adjacent]).at_most(split.lines)
        for lanes in LANES[adjacent], 1:
            with code.count(done.get(), stop - (lanes - 1), lanes) as line:
                total = Variable(code, vectors.constant(vectors.vector_type(held, lanes), 0))
                with code.count(0, split.length) as number:
                    at = split.first + number * split.direction
                    source = values + (line * split.value_line + at * split.value_step)
                    term = vectors.load(code, source, given, lanes, None if adjacent else split.value_line)
                    term = vectors.cast(code, term, given, held)
                    total.set(code.builder.select(number > 0, apply(code, op, held, total.get(), term), term))
                    place, result = out + (line * split.out_line + at * split.out_step), total.get()
                    vectors.store(
                        code, place, vectors.cast(code, result, held, stored), None if adjacent else split.out_line
                    )
                done.set(line + lanes)
    return code.finish()


@functools.cache
def _compiled(cpu: target.Target, *variant: Any) -> int:
    return calls.load_tasks(_write_task(ir.Module(), *variant), OPERANDS + 1 + ScanSplit._fields.index("tasks"), cpu)


def compile_scan(job: ScanJob) -> Executable:
    if not job.values.size:
        return numpy_engine.compile_scan(job)
    specs, length, work = (job.values, job.out), job.out.shape[job.axis], job.out.size * STEPS
    others = [1 if axis == job.axis else size for axis, size in enumerate(job.out.shape)]
    (*rows, lines), strides = merge_axes(others, [spec.byte_strides for spec in specs])
    adjacent = all(each[-1] == spec.storage.itemsize for each, spec in zip(strides, specs, strict=True))
    row_units = ceil_div(lines, LANES[adjacent])
    split = ScanSplit(
        units=math.prod(rows) * row_units,
        row_units=row_units,
        lines=lines,
        length=length,
        first=length - 1 if job.reverse else 0,
        direction=-1 if job.reverse else 1,
        value_line=strides[0][-1],
        out_line=strides[1][-1],
        value_step=job.values.byte_strides[job.axis],
        out_step=job.out.byte_strides[job.axis],
        tasks=min(work // SMALLEST_TASK + 1, settings.thread_count()),
        axes=len(rows) + 1,
    )
    table = calls.axes_table((1, *rows), [(0, *each[:-1]) for each in strides])
    entry = _compiled(target.current(), job.op, job.values.storage, job.out.storage, adjacent)
    return calls.Call(entry, work, range(1), [Source.MEMORY], "qq", [*split, *table], 0).executable()
