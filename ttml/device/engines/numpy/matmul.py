"""Matmul by BLAS, followed by one pass that adds the bias and rounds."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import threadpoolctl

from ttml.device import rounding, settings
from ttml.device.dtypes import FLOAT32, Array
from ttml.device.engines.finishing import finishing_job
from ttml.device.engines.loops import merged_kernel, merged_matmul
from ttml.device.engines.numpy.kernels import BlockedKernel
from ttml.device.engines.numpy.workers import spread
from ttml.device.jobs import MatmulJob, Runner, scratch
from ttml.device.layout import ceil_div
from ttml.device.spec import Spec, make_spec
from ttml.device.tensor import Tensor

THREADED_WORK = 30_000_000  # multiply-adds: on fewer, waking a second thread costs what it gains
SERIAL_IN_BLAS = 1 << 18  # multiply-adds up to which OpenBLAS keeps to one thread anyway


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its own would go on spinning after each product, on the cores that our kernels need."""
    before = [(library, library.get_num_threads()) for library in _blas_libraries()]
    changed = [(library, count) for library, count in before if count != 1]
    for library, _ in changed:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in changed:
            library.set_num_threads(count)


def _for_blas(array: Array, real: np.dtype[Any]) -> Array:
    """NumPy leaves BLAS for a slow loop unless rows or columns are contiguous and do not overlap."""
    (height, width), (down, along) = array.shape[-2:], array.strides[-2:]
    size = real.itemsize
    by_rows = (along == size or width == 1) and (down >= width * size or height == 1)
    by_columns = (down == size or height == 1) and (along >= height * size or width == 1)
    return array if array.dtype == real and (by_rows or by_columns) else array.astype(real, order="C")


class _Share:
    """One thread's part of a product. It finishes the sums that it made, while they are in its cache."""

    def __init__(self, job: MatmulJob, axis: int, start: int, size: int) -> None:
        rows, columns = len(job.out.shape) - 2, len(job.out.shape) - 1

        def cut(spec: Spec, whole: bool = False) -> tuple[Spec, int]:
            shape = [size if each == axis and not whole else old for each, old in enumerate(spec.shape)]
            return spec.view(shape, spec.strides), 0 if whole else start * spec.byte_strides[axis]

        (a, a_skip), (b, b_skip) = cut(job.a, axis == columns), cut(job.b, axis == rows)
        (out, out_skip), (bias, bias_skip) = cut(job.out), cut(job.bias) if job.bias else (None, 0)
        self.job = replace(job, a=a.compact_batch(), b=b.compact_batch(), out=out, bias=bias)
        self.skips = a_skip, b_skip, bias_skip, out_skip
        self.apart = make_spec(out.shape, FLOAT32)
        self.unrounded = self.apart.view(out.shape, out.strides)  # the output's memory, while it holds the sums
        self.fits_blas = out.storage == job.working_float and out.strides[-1] <= 1
        self.finishers: dict[Spec, Runner] = {}

    def run(self, tensors: Sequence[Any]) -> None:
        job, real = self.job, self.job.working_float
        a, b, bias, out = (
            each and Tensor(each.spec, each.buffer, each.offset + skip)
            for each, skip in zip(tensors, self.skips, strict=True)
        )
        in_place = self.fits_blas and (bias is None or bias.buffer is not out.buffer)
        sums, spec = (out, self.unrounded) if in_place else (scratch(self.apart), self.apart)
        np.matmul(_for_blas(a.stored(job.a), real), _for_blas(b.stored(job.b), real), out=sums.stored(spec))
        if bias or not in_place or job.pack is not rounding.unrounded:
            if spec not in self.finishers:
                self.finishers[spec] = BlockedKernel(merged_kernel(finishing_job(job, [spec])), most_threads=1).run
            self.finishers[spec]((sums, bias), (out,))


def compile_matmul(job: MatmulJob) -> Runner:
    job = merged_matmul(job)
    *batch, rows, columns = shape = job.out.shape
    work = job.out.size * job.a.shape[-1]
    threads = min(settings.thread_count(), work // THREADED_WORK + 1) if _blas_libraries() else 1
    even = [axis for axis, size in enumerate(batch) if size % threads == 0 or size > 4 * threads]
    axis = even[0] if even else len(batch) + (2 * rows < columns)
    step = ceil_div(shape[axis], threads) or 1
    shares = [_Share(job, axis, start, min(step, shape[axis] - start)) for start in range(0, shape[axis], step)]
    blas_would_thread = rows * columns * job.a.shape[-1] > SERIAL_IN_BLAS

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        tensors = (*operands, *outputs)
        with serial_blas() if blas_would_thread else nullcontext():
            spread(lambda share: share.run(tensors), shares, threads)

    return run
