"""Matmul by BLAS, followed by one pass that adds the bias and rounds."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.engines.epilogue import epilogue_job
from ttml.device.engines.loops import merged_kernel, merged_matmul
from ttml.device.engines.numpy import blas, pending
from ttml.device.engines.numpy.kernels import BlockedKernel
from ttml.device.engines.numpy.pending import Place, stored
from ttml.device.engines.numpy.steps import NO_WARNINGS
from ttml.device.engines.numpy.workers import Job
from ttml.device.kernels.jobs import Executable, MatmulJob, scratch
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec, make_spec

# In multiply-adds:
SERIAL_IN_BLAS = 1 << 18  # up to this many, OpenBLAS keeps to one thread anyway
PENDING_WORK = 10_000_000  # from here on, a product is worth handing to a worker while this thread does something else
THREADED_WORK = 32_000_000  # for each further thread: on fewer, waking it and moving the data cost what it gains
HEAD_START = 10_000_000  # of the launching thread: workers start late, and epilogues side by side queue for the GIL

LARGEST_PENDING = 1 << 21  # elements of a product's tensors, which cannot be freed until it has run
BIAS, OUT, SCRATCH = 2, 3, 4  # the numbers of a product's tensors, after its two factors
ROUND_SHARE = 16  # rows or columns: BLAS's register tiles divide this

Route = tuple[list[Place], BlockedKernel | None]  # the arrays of a product and then of its epilogue, and the epilogue


def _suits_blas(spec: Spec, real: np.dtype[Any]) -> bool:
    """NumPy leaves BLAS for a slow loop unless rows or columns are contiguous and do not overlap."""
    (height, width), (down, along) = spec.shape[-2:], spec.strides[-2:]
    by_rows = (along == 1 or width == 1) and (down >= width or height == 1)
    by_columns = (down == 1 or height == 1) and (along >= height or width == 1)
    return spec.storage == real and (by_rows or by_columns)


class _Share:
    """One thread's part of a product. It finishes the sums that it made, while they are in its cache."""

    def __init__(self, job: MatmulJob, axis: int, start: int, size: int) -> None:
        rows, columns = len(job.out.shape) - 2, len(job.out.shape) - 1

        def cut(spec: Spec, whole: bool = False) -> tuple[Spec, int]:
            shape = [size if each == axis and not whole else old for each, old in enumerate(spec.shape)]
            return spec.view(shape, spec.strides), 0 if whole else start * spec.byte_strides[axis]

        (a, a_skip), (b, b_skip) = cut(job.a, axis == columns), cut(job.b, axis == rows)
        (out, out_skip), (bias, bias_skip) = cut(job.out), cut(job.bias) if job.bias else (None, 0)
        self.job = job = replace(job, a=a.compact_batch(), b=b.compact_batch(), out=out, bias=bias)
        self.skips = a_skip, b_skip, bias_skip, out_skip, 0
        self.a_suits, self.b_suits = (_suits_blas(each, job.working_float) for each in (job.a, job.b))
        self.out_suits = out.storage == job.working_float and out.strides[-1] <= 1
        self.apart = make_spec(out.shape, FLOAT32)
        self.routes: dict[Spec | None, Route] = {}

    def room(self, tensors: Sequence[Any]) -> Spec | None:
        """What the sums need, unless they can go to the output."""
        return None if self.out_suits and not _accumulates(tensors) else self.apart

    def route(self, room: Spec | None) -> Route:
        job, skips = self.job, self.skips
        into, sums = (SCRATCH, room) if room else (OUT, self.apart.view(job.out.shape, job.out.strides))
        places = [Place.of(number, spec, skips[number]) for number, spec in ((0, job.a), (1, job.b), (into, sums))]
        if not (job.bias or room or job.pack is not rounding.unrounded):
            return places, None
        with settings.lock:
            epilogue = BlockedKernel(merged_kernel(epilogue_job(job, [sums])), most_threads=1)
        numbers = (into, BIAS, OUT) if job.bias else (into, OUT)
        places += [each._replace(number=(n := numbers[each.number]), skip=skips[n]) for each in epilogue.places]
        return places, epilogue

    def bound(self, tensors: tuple[Any, ...]) -> Callable[[], None]:
        """The call for any thread to make. It holds none of the launch's tensors, so the card frees them on time."""
        room = self.room(tensors)
        places, epilogue = self.routes.get(room) or self.routes.setdefault(room, self.route(room))
        apart = room and scratch(room)
        return functools.partial(self.compute, epilogue, stored((*tensors, apart), places), apart)

    def compute(self, epilogue: BlockedKernel | None, arrays: list[Array], _held: object = None) -> None:
        a, b, sums, *rest = arrays
        a = a if self.a_suits else a.astype(self.job.working_float, order="C")
        b = b if self.b_suits else b.astype(self.job.working_float, order="C")
        NO_WARNINGS.copy().run(np.matmul, a, b, sums)
        if epilogue:
            epilogue.run_blocks([], rest)


def _accumulates(tensors: Sequence[Any]) -> bool:
    return tensors[BIAS] is not None and tensors[BIAS].buffer.block is tensors[OUT].buffer.block


def _shares(job: MatmulJob, work: int, threads: int) -> list[_Share]:
    """The last is for the launching thread."""
    *batch, rows, columns = job.out.shape
    even = [axis for axis, size in enumerate(batch) if size % threads == 0 or size > 4 * threads]
    axis = even[0] if even else len(batch) + (2 * rows < columns)
    size = job.out.shape[axis]
    step = size * (work - HEAD_START) // (work * threads) if threads > 1 else 0
    step = round(step / ROUND_SHARE) * ROUND_SHARE if step >= 4 * ROUND_SHARE else ceil_div(size, threads)
    bounds = sorted({*(min(step * number, size) for number in range(threads)), size})
    return [_Share(job, axis, start, stop - start) for start, stop in itertools.pairwise(bounds)]


def whole_product(job: MatmulJob, tensors: Sequence[Any]) -> tuple[Callable[[list[Any]], None], Spec | None]:
    """A call for one thread, on tensors like these and then one for the sums, and the spec of that if it needs one."""
    job = merged_matmul(job)
    share = _Share(job, 0, 0, job.out.shape[0])
    room = share.room(tensors)
    places, epilogue = share.route(room)
    return lambda tensors: share.compute(epilogue, stored(tensors, places)), room


def compile_matmul(job: MatmulJob) -> Executable:
    job = merged_matmul(job)
    work, cores = job.out.size * job.a.shape[-1], settings.thread_count() if blas.libraries() else 1
    is_batch = math.prod(job.out.shape[:-2]) >= cores  # whose shares have no operand in common
    shares = _shares(job, work, min(cores, work * (1 + is_batch) // THREADED_WORK + 1))
    is_small = math.prod(job.out.shape[-2:]) * job.a.shape[-1] <= SERIAL_IN_BLAS
    call: Any = operator.call if is_small else pending.serially
    may_wait = sum(spec.compact().size for spec in (job.a, job.b, job.out)) <= LARGEST_PENDING

    def run_here(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        pending.wait_for(operands, outputs, 2 * work >= PENDING_WORK)
        for share in shares:
            compute = share.bound((*operands, *outputs))
            with blas.turn:
                call(compute)

    def leave_pending(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        pending.wait_for(operands, outputs, is_long=False)
        tensors = (*operands, *outputs)
        product = Job(operator.call, [share.bound(tensors) for share in shares], max(len(shares) - 1, 1))
        pending.add(product, operands, outputs[0])
        if not may_wait or _accumulates(tensors):  # which could not be made again after Ctrl-C
            pending.finish([product])

    return leave_pending if len(shares) > 1 or (cores > 1 and may_wait and work >= PENDING_WORK) else run_here
