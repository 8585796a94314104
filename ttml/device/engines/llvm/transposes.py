"""A copy that transposes moves squares through the registers, where a kernel would gather one element at a time."""

import functools
import math
from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls, target, vectors
from ttml.device.engines.llvm.code import WORD, Code
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.packing import SIDE, transposed
from ttml.device.kernels.jobs import KernelJob, Source
from ttml.device.tensor.layout import ceil_div

OPERANDS = 2  # the source and the output
BLOCK = 64  # elements along each side of a unit of work, whose cache lines are all used while they are in L1
WORK = 16  # of moving one element


class TransposeSplit(NamedTuple):
    """The output's rows are contiguous, and the source's columns. Steps are in bytes. An axes table follows."""

    tasks: Any
    units: Any
    rows: Any
    columns: Any
    across: Any  # blocks
    blocks: Any  # in each matrix
    source_column: Any
    out_row: Any
    axes: Any


@functools.cache
def _compiled(storage: vectors.DType, width: int, by_rows: bool, cpu: target.Target) -> int:
    """At an edge, the last square moves back over its neighbour. `by_rows` suits rows that lie far apart."""
    code = Code(ir.Module(), "task", "pii")
    block, task, _ = code.parameters
    split = TransposeSplit(*(block.word(OPERANDS + 1 + number) for number in range(len(TransposeSplit._fields))))
    table, size = block + (OPERANDS + 1 + len(split)) * WORD, storage.itemsize
    with code.count(task * split.units // split.tasks, (task + 1) * split.units // split.tasks) as unit:
        _, offsets = code.locate(unit // split.blocks, table, split.axes, OPERANDS)
        source, out = (block.word(number).pointer() + offset for number, offset in enumerate(offsets))
        top, left = unit % split.blocks // split.across * BLOCK, unit % split.across * BLOCK
        loops = (top, split.rows.at_most(top + BLOCK), SIDE), (left, split.columns.at_most(left + BLOCK), width)
        with code.count(*loops[not by_rows]) as outer, code.count(*loops[by_rows]) as inner:
            first_row, first_column = (outer, inner) if by_rows else (inner, outer)
            row, column = first_row.at_most(split.rows - SIDE), first_column.at_most(split.columns - width)
            start = source + (row * size + column * split.source_column)
            lines = [vectors.load(code, start + split.source_column * n, storage, SIDE) for n in range(width)]
            for number, line in enumerate(transposed(code, lines)):
                (out + ((row + number) * split.out_row + column * size)).store(line)
    return calls.load_tasks(code.finish(), OPERANDS + 1, cpu)


def transpose_call(job: KernelJob, tasks: int) -> calls.Call | None:
    """None for any other job. Its axes have been merged, and `tasks` is the most to cut it into."""
    if job.sources != (Source.MEMORY,) or [node.op for node in job.graph.outputs] != ["input"]:
        return None
    (source,), (out,), cpu = job.operands, job.outputs, target.current()
    if not source or source.storage != out.storage or out.strides[-1] != 1 or source.strides[-1] < 2:
        return None
    down = next((axis for axis, step in enumerate(source.strides) if step == 1), None)
    if down is None or min(rows := job.shape[down], columns := job.shape[-1]) < SIDE:
        return None
    others = [axis for axis in range(len(job.shape) - 1) if axis != down]
    sizes = [1, *(job.shape[axis] for axis in others)]
    table = calls.axes_table(sizes, [[0, *(spec.byte_strides[axis] for axis in others)] for spec in (source, out)])
    across, work = ceil_div(columns, BLOCK), out.size * WORK
    blocks = ceil_div(rows, BLOCK) * across
    units = math.prod(sizes) * blocks
    steps = source.byte_strides[-1], out.byte_strides[down]
    tasks = min(tasks, units, max(work // SMALLEST_TASK, 1))
    split = TransposeSplit(tasks, units, rows, columns, across, blocks, *steps, len(sizes))
    width = 2 * SIDE if min(columns, cpu.lanes) >= 2 * SIDE else SIDE
    entry = _compiled(out.storage, width, steps[1] > steps[0], cpu)
    return calls.Call(entry, work, range(1), job.sources, "qq", [*split, *table], 0)
