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
from ttml.device.engines.llvm.code import I32, WORD, Code, Counter, Variable
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.vectors import DType
from ttml.device.kernels.jobs import Executable, ScanJob, Source
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.strides import merge_axes

LANES = {True: 16, False: 4}  # by whether the lines lie side by side
STEPS = 40  # of work, for each element


class ScanSplit(NamedTuple):
    """A unit is one vector of lines, or those left over at the end of a row of lines."""

    units: Any
    row_units: Any
    lines: Any  # in each row
    length: Any
    first: Any  # where along its line a scan starts, and then its direction
    direction: Any
    tasks: Any
    axes: Any


def _write_task(module: ir.Module, op: str, storages: tuple[DType, ...], adjacent: bool) -> ir.Function:
    """After the split come each operand's steps from line to line and along a line, and then the table of rows."""
    code = Code(module, "task", "pii")
    block, task, _ = code.parameters
    (given, stored, *whole), count = storages, len(storages)
    words = [block.word(count + 1 + number) for number in range(len(ScanSplit._fields) + 2 * count)]
    split, line_steps, steps = ScanSplit(*words[: -2 * count]), words[-2 * count : -count], words[-count:]
    apart = [None if adjacent else each for each in line_steps]
    held = np.dtype(np.float32 if stored == NUMPY_BFLOAT16 else stored) if whole else np.dtype(np.float64)
    with code.count(split.units * task // split.tasks, split.units * (task + 1) // split.tasks) as unit:
        _, offsets = code.locate(unit // split.row_units, block + (count + 1 + len(words)) * WORD, split.axes, count)
        starts = [block.word(number).pointer() + offset for number, offset in enumerate(offsets)]
        done = Counter(code, unit % split.row_units * LANES[adjacent])
        stop = (done.get() + LANES[adjacent]).at_most(split.lines)
        for lanes in LANES[adjacent], 1:
            with code.count(done.get(), stop - (lanes - 1), lanes) as line:
                total = Variable(code, vectors.constant(vectors.vector_type(held, lanes), 0))
                place = Variable(code, vectors.constant(ir.VectorType(I32, lanes), 0))
                with code.count(0, split.length) as number:
                    at = split.first + number * split.direction
                    here = [starts[n] + (line * line_steps[n] + at * steps[n]) for n in range(count)]
                    term = vectors.cast(code, vectors.load(code, here[0], given, lanes, apart[0]), given, held)
                    total.set(code.builder.select(number > 0, apply(code, op, held, total.get(), term), term))
                    vectors.store(code, here[1], vectors.cast(code, total.get(), held, stored), apart[1])
                    if whole:
                        is_nan = apply(code, "not_equal", held, term, term)
                        is_met = code.builder.or_(apply(code, "equal", held, term, total.get()), is_nan)
                        now = code.splat(code.builder.trunc(at.value, I32), lanes)
                        place.set(code.builder.select(is_met, now, place.get()))
                        vectors.store(code, here[2], place.get(), apart[2])
                done.set(line + lanes)
    return code.finish()


@functools.cache
def _compiled(cpu: target.Target, op: str, storages: tuple[DType, ...], adjacent: bool) -> int:
    task = _write_task(ir.Module(), op, storages, adjacent)
    return calls.load_tasks(task, len(storages) + 1 + ScanSplit._fields.index("tasks"), cpu)


def compile_scan(job: ScanJob) -> Executable:
    if not job.values.size:
        return numpy_engine.compile_scan(job)
    specs = [spec for spec in (job.values, job.out, job.places) if spec]
    length, work = job.out.shape[job.axis], job.out.size * STEPS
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
        tasks=min(work // SMALLEST_TASK + 1, settings.thread_count()),
        axes=len(rows) + 1,
    )
    steps = [*(each[-1] for each in strides), *(spec.byte_strides[job.axis] for spec in specs)]
    table = calls.axes_table((1, *rows), [(0, *each[:-1]) for each in strides])
    entry = _compiled(target.current(), job.op, tuple(spec.storage for spec in specs), adjacent)
    fixed = [*split, *steps, *table]
    return calls.Call(entry, work, range(1), [Source.MEMORY], "q" * len(specs), fixed, 0).executable()
