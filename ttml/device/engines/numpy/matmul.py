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
from ttml.device.engines.numpy.pending import stored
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
ROUND_SHARE = 16  # rows or columns: BLAS's register tiles divide this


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

        (a, self.a_skip), (b, self.b_skip) = cut(job.a, axis == columns), cut(job.b, axis == rows)
        (out, self.out_skip), (bias, self.bias_skip) = cut(job.out), cut(job.bias) if job.bias else (None, 0)
        self.job = job = replace(job, a=a.compact_batch(), b=b.compact_batch(), out=out, bias=bias)
        self.a_suits, self.b_suits = (_suits_blas(each, job.working_float) for each in (job.a, job.b))
        self.apart = make_spec(out.shape, FLOAT32)
        self.unrounded = self.apart.view(out.shape, out.strides)  # the output's memory, while it holds the sums
        self.out_suits = out.storage == job.working_float and out.strides[-1] <= 1
        self.finishers: dict[Spec, BlockedKernel] = {}

    def bound(self, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> Callable[[], None]:
        """The call for any thread to make. It holds none of these tensors, so the card frees them on time."""
        job = self.job
        left, right = stored(a, job.a, self.a_skip), stored(b, job.b, self.b_skip)
        out = Tensor(self.unrounded, out.buffer, out.offset + self.out_skip)
        apart = None if self.out_suits and not _accumulates(bias, out) else scratch(self.apart)
        sums, finisher, arrays = apart or out, None, []
        if bias or apart or job.pack is not rounding.unrounded:
            if sums.spec not in self.finishers:
                self.finishers[sums.spec] = BlockedKernel(merged_kernel(epilogue_job(job, [sums.spec])), most_threads=1)
            bias = bias and Tensor(bias.spec, bias.buffer, bias.offset + self.bias_skip)
            finisher = self.finishers[sums.spec]
            arrays = finisher.arrays((sums, bias), (out,))
        return functools.partial(self._compute, left, right, stored(sums, sums.spec), finisher, arrays, apart)

    def _compute(
        self, left: Array, right: Array, sums: Array, finisher: BlockedKernel | None, arrays: list[Array], _held: object
    ) -> None:
        np.matmul(
            left if self.a_suits else left.astype(self.job.working_float, order="C"),
            right if self.b_suits else right.astype(self.job.working_float, order="C"),
            sums,
        )
        if finisher:
            finisher.run_blocks([], arrays)


def _accumulates(bias: Tensor | None, out: Tensor) -> bool:
    return bias is not None and bias.buffer.block is out.buffer.block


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


def compile_matmul(job: MatmulJob) -> Executable:
    job = merged_matmul(job)
    work, cores = job.out.size * job.a.shape[-1], settings.thread_count() if blas.libraries() else 1
    shares = _shares(job, work, min(cores, work // THREADED_WORK + 1))
    is_small = math.prod(job.out.shape[-2:]) * job.a.shape[-1] <= SERIAL_IN_BLAS
    may_wait = sum(spec.compact().size for spec in (job.a, job.b, job.out)) <= LARGEST_PENDING

    @np.errstate(all="ignore")
    def run_here(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        pending.wait_for(operands, outputs, 2 * work >= PENDING_WORK)
        for share in shares:
            with blas.turn:
                (operator.call if is_small else pending.serially)(share.bound(*operands, *outputs))

    def leave_pending(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        pending.wait_for(operands, outputs, is_long=False)
        product = Job(operator.call, [share.bound(*operands, *outputs) for share in shares], max(len(shares) - 1, 1))
        pending.add(product, operands, outputs[0])
        if not may_wait or _accumulates(operands[2], outputs[0]):  # which could not be made again after Ctrl-C
            pending.finish([product])

    return leave_pending if len(shares) > 1 or (cores > 1 and may_wait and work >= PENDING_WORK) else run_here
