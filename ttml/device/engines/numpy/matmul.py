"""Matmul by BLAS, followed by one pass that adds the bias and rounds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.engines.epilogue import epilogue_job
from ttml.device.engines.loops import merged_kernel, merged_matmul
from ttml.device.engines.numpy import blas
from ttml.device.engines.numpy.kernels import BlockedKernel
from ttml.device.engines.numpy.workers import parallel_for
from ttml.device.kernels.jobs import Executable, MatmulJob, scratch
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec, make_spec

THREADED_WORK = 6_000_000  # multiply-adds: on fewer, waking a second thread costs what it gains
SERIAL_IN_BLAS = 1 << 18  # multiply-adds up to which OpenBLAS keeps to one thread anyway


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
        self.finishers: dict[Spec, Executable] = {}

    def run(self, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> None:
        job = self.job
        left = Tensor(job.a, a.buffer, a.offset + self.a_skip).stored()
        right = Tensor(job.b, b.buffer, b.offset + self.b_skip).stored()
        in_place = self.out_suits and (bias is None or bias.buffer is not out.buffer)
        out = Tensor(self.unrounded, out.buffer, out.offset + self.out_skip)
        sums = out if in_place else scratch(self.apart)
        np.matmul(
            left if self.a_suits else left.astype(job.working_float, order="C"),
            right if self.b_suits else right.astype(job.working_float, order="C"),
            sums.stored(),
        )
        if bias or not in_place or job.pack is not rounding.unrounded:
            if sums.spec not in self.finishers:
                finishing = merged_kernel(epilogue_job(job, [sums.spec]))
                self.finishers[sums.spec] = BlockedKernel(finishing, most_threads=1).run
            bias = bias and Tensor(bias.spec, bias.buffer, bias.offset + self.bias_skip)
            self.finishers[sums.spec]((sums, bias), (out,))


def compile_matmul(job: MatmulJob) -> Executable:
    job = merged_matmul(job)
    *batch, rows, columns = shape = job.out.shape
    work = job.out.size * job.a.shape[-1]
    threads = min(settings.thread_count(), work // THREADED_WORK + 1) if blas.libraries() else 1
    even = [axis for axis, size in enumerate(batch) if size % threads == 0 or size > 4 * threads]
    axis = even[0] if even else len(batch) + (2 * rows < columns)
    step = ceil_div(shape[axis], threads) or 1
    shares = [_Share(job, axis, start, min(step, shape[axis] - start)) for start in range(0, shape[axis], step)]
    call = blas.serially if rows * columns * job.a.shape[-1] > SERIAL_IN_BLAS else blas.in_turn

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        def compute(share: _Share) -> None:
            share.run(*operands, *outputs)

        call(parallel_for, compute, shares, threads)

    return run
