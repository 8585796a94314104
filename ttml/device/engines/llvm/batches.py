"""A batch job: each task runs single-threaded calls on one part, with the values between them in its scratch."""

import functools
import math
from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device.engines.llvm import calls, target
from ttml.device.engines.llvm.calls import Call
from ttml.device.engines.llvm.code import WORD, Code, Counter
from ttml.device.engines.llvm.kernels import kernel_call
from ttml.device.engines.llvm.matmul import matmul_call
from ttml.device.kernels.jobs import BatchJob, Executable, KernelJob, MatmulJob, Source
from ttml.device.kernels.steps import placed
from ttml.device.numerics.dtypes import BLOCK_FLOATS
from ttml.device.settings import thread_count
from ttml.device.tensor.layout import round_up
from ttml.device.tensor.pool import ALIGNMENT

_CALLS: dict[type, Any] = {KernelJob: kernel_call, MatmulJob: matmul_call}


class BatchSplit(NamedTuple):
    """It is followed by an axes table, and then the steps.

    A step is its entry, its number of words and how many of the first are relative, the words, and for each relative
    one the number of its base. The bases are the operands, the thread's scratch, and zero.
    """

    tasks: Any
    thread_bytes: Any
    axes: Any
    steps: Any


@functools.cache
def _compiled(cpu: target.Target, operands: int) -> int:
    module = ir.Module()
    code = Code(module, "task", "pii")
    block, task, thread = code.parameters
    split = BatchSplit(*(block.word(operands + 1 + number) for number in range(len(BatchSplit._fields))))
    table, bases = block + (operands + 1 + len(split)) * WORD, code.stack((operands + 2) * WORD)
    starts = [block.word(n) + offset for n, offset in enumerate(code.locate(task, table, split.axes, operands)[1])]
    scratch = block.word(operands) + thread * split.thread_bytes
    for place, base in enumerate([*starts, scratch, code.integer(0)]):
        (bases + place * WORD).store(base.value)
    arguments, position = scratch.pointer(), Counter(code, split.axes * (operands + 1))
    with code.count(0, split.steps):
        step = table + position.get() * WORD
        words, relative = step.word(1), step.word(2)
        with code.count(0, words) as number:
            (arguments + number * WORD).store(step.word(3 + number).value)
        with code.count(0, relative) as number:
            (arguments + number * WORD).store((step.word(3 + number) + bases.word(step.word(3 + words + number))).value)
        code.call(step.word(0), arguments, 0)
        position.set(position.get() + 3 + words + relative)
    return calls.load_tasks(code.finish(), operands + 1, cpu)


def compile_batch(job: BatchJob) -> Executable | None:
    """None if a step is more than one call of generated code."""
    jobs = [step.plan.job for step in job.launches]
    if any(output.dtype in BLOCK_FLOATS for step in job.launches for output in step.outputs):
        return None
    found: list[Call] = [call for each in jobs if type(each) in _CALLS and (call := _CALLS[type(each)](each, 1))]
    if len(found) < len(jobs):
        return None
    call_scratch = round_up(max(len(call.formats) + 1 + len(call.fixed) for call in found) * WORD, ALIGNMENT)
    first_temporary = call_scratch + round_up(max(call.scratch_bytes for call in found), ALIGNMENT)
    uses = [[each.buffer for each in (*reads, *writes) if hasattr(each, "buffer")] for _, reads, writes in job.launches]
    sizes = {buffer: buffer.spec.host_bytes for buffers in uses for buffer in buffers if buffer not in job.buffers}
    offsets, end = placed(uses, sizes, first_temporary)
    count = len(job.buffers)

    def word(value: Any, source: Source, code: str) -> tuple[int, int]:
        if source is not Source.MEMORY:
            return calls.as_word(value, code) if source is Source.SCALAR else 0, count + 1
        if value.buffer in offsets:
            return offsets[value.buffer] + value.offset, count
        return value.offset, job.buffers.index(value.buffer)

    table = calls.axes_table(job.counts, job.strides)
    for step, call in zip(job.launches, found, strict=True):
        relative = [word(*each) for each in call.arguments(step.operands, step.outputs)]
        words, bases = zip(*relative, (call_scratch, count), strict=True)
        table += [call.entry, len(words) + len(call.fixed), len(words), *words, *call.fixed, *bases]
    split = BatchSplit(math.prod(job.counts), calls.thread_stride(end, thread_count()), len(job.counts), len(found))
    work, scratch_bytes = split.tasks * sum(call.work for call in found), split.thread_bytes * thread_count()
    entry, sources = _compiled(target.current(), count), [Source.MEMORY] * job.operands
    return Call(entry, work, range(job.operands), sources, "q" * count, [*split, *table], scratch_bytes).executable()
