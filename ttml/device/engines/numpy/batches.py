"""A batch job with one part for each thread, which makes all the launches on it. So no data moves between cores."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ttml.device import settings
from ttml.device.engines.loops import merged_kernel
from ttml.device.engines.numpy import blas, pending
from ttml.device.engines.numpy.kernels import MOST_THREADS, BlockedKernel
from ttml.device.engines.numpy.matmul import whole_product
from ttml.device.engines.numpy.workers import BLOCK_ELEMENTS, parallel_for
from ttml.device.kernels.jobs import BatchJob, Executable, KernelJob, Launch, MatmulJob, scratch
from ttml.device.kernels.steps import placed
from ttml.device.numerics.dtypes import BLOCK_FLOATS, UINT8
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, MetaBuffer
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.spec import make_spec
from ttml.device.tensor.strides import Sizes

SHORTEST_PASS = 60_000  # elements, on average: between shorter calls, the threads would mostly queue for the GIL
PRODUCT_PASSES = 3  # BLAS, and two to round


class _Step(NamedTuple):
    compute: Callable[[list[Any]], None]
    given: list[Any]  # what that takes, with tensors that have no values


def coarse_part(shape: Sizes, part: Sizes) -> Sizes | None:
    """A multiple of `part` that cuts the leading axes of `shape` evenly among the threads, if there is one."""
    threads, sizes = min(settings.thread_count(), MOST_THREADS), []
    for size, each in zip(shape, part, strict=False):
        count = math.gcd(size // each, threads)
        sizes.append(size // count)
        threads //= count
    return tuple(sizes) if threads == 1 < settings.thread_count() and blas.libraries() else None


def _suits_threads(launches: Sequence[Launch]) -> bool:
    spare = 0
    for plan, _, outputs in launches:
        if type(plan.job) not in (KernelJob, MatmulJob) or any(each.dtype in BLOCK_FLOATS for each in outputs):
            return False
        if isinstance(plan.job, KernelJob):
            spare += len(plan.job.graph.nodes) * (math.prod(plan.job.shape) - SHORTEST_PASS)
        else:
            spare += PRODUCT_PASSES * (outputs[0].spec.size - SHORTEST_PASS)
    return spare > 0


def _step(launch: Launch) -> _Step:
    job: Any = launch.plan.job
    given = [*launch.operands, *launch.outputs]
    if isinstance(job, KernelJob):
        return _Step(BlockedKernel(merged_kernel(job), most_threads=1, block_size=BLOCK_ELEMENTS).compute, given)
    compute, room = whole_product(job, given)
    return _Step(compute, [*given, room and Tensor(room, MetaBuffer(room))])


def compile_coarse_batch(job: BatchJob) -> Executable | None:
    """None if its launches are short, or not all plain kernels and products."""
    if not _suits_threads(job.launches):
        return None
    steps = list(map(_step, job.launches))
    uses = [[each.buffer for each in step.given if type(each) is Tensor] for step in steps]
    sizes = {buffer: buffer.spec.host_bytes for buffers in uses for buffer in buffers if buffer not in job.buffers}
    offsets, end = placed(uses, sizes)
    temporaries = make_spec((end,), UINT8, ROW_MAJOR)
    skips = [
        [sum(at * stride for at, stride in zip(index, strides, strict=True)) for strides in job.strides]
        for index in itertools.product(*map(range, job.counts))
    ]

    def starts(tensors: Sequence[Tensor], part: Sequence[int]) -> dict[Buffer, tuple[Buffer, int]]:
        """For each buffer of the launches, the real one and where in that it begins."""
        own, given = scratch(temporaries).buffer, zip(job.buffers, tensors, part, strict=True)
        found = {buffer: (tensor.buffer, tensor.offset + skip) for buffer, tensor, skip in given}
        return found | {buffer: (own, offset) for buffer, offset in offsets.items()}

    def run_part(found: dict[Buffer, tuple[Buffer, int]]) -> None:
        for compute, given in steps:
            tensors = given.copy()
            for number, each in enumerate(given):
                if type(each) is Tensor:
                    buffer, start = found[each.buffer]
                    tensors[number] = Tensor(each.spec, buffer, start + each.offset)
            compute(tensors)

    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        pending.wait_for(operands, outputs, is_long=False)
        parts = [starts((*operands, *outputs), part) for part in skips]
        pending.serially(functools.partial(parallel_for, run_part, parts, len(parts)))

    return run
