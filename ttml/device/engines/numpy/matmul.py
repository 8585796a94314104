"""Matmul by BLAS, followed by one pass that adds the bias and rounds."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import threadpoolctl

from ttml.device import rounding, settings
from ttml.device.dtypes import FLOAT32, Array
from ttml.device.engines.loops import merged_matmul
from ttml.device.engines.numpy.kernels import compile_kernel
from ttml.device.engines.numpy.workers import spread
from ttml.device.jobs import KernelJob, MatmulJob, Runner, Source, scratch
from ttml.device.layout import ceil_div
from ttml.device.spec import Spec, make_spec
from ttml.device.strides import Sizes
from ttml.device.tensor import Tensor
from ttml.device.tracing import Graph, Input, trace

THREADED_WORK = 4_000_000  # multiply-adds: fewer are done before a second thread has woken


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def _serial_blas() -> Iterator[None]:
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


def _shares(a: Sizes, b: Sizes, out: Sizes) -> list[tuple[Any, Any, Any]]:
    """Each thread's part of the operands and the output, cut along the batch or else the longer side."""
    threads = min(settings.thread_count(), math.prod(out) * a[-1] // THREADED_WORK + 1) if _blas_libraries() else 1
    if threads == 1:
        return [(..., ..., ...)]
    rows, columns = len(out) - 2, len(out) - 1
    even = [axis for axis in range(rows) if out[axis] % threads == 0 or out[axis] > 4 * threads]
    axis = even[0] if even else rows if out[rows] >= out[columns] else columns
    step = ceil_div(out[axis], threads)
    cuts = [(*[slice(None)] * axis, slice(start, start + step)) for start in range(0, out[axis], step)]
    whole_a, whole_b = axis == columns or a[axis] == 1, axis == rows or b[axis] == 1
    return [(... if whole_a else cut, ... if whole_b else cut, cut) for cut in cuts]


@functools.cache
def finishing_graph(pack: rounding.Packer, biased: bool, real: np.dtype[Any]) -> Graph:
    """What happens to a finished sum of products, on inputs (sum, bias)."""
    return trace(lambda total, bias: pack(total + bias if biased else total), [Input(real)] * 2, real)


def _for_blas(array: Array, real: np.dtype[Any]) -> Array:
    """NumPy leaves BLAS for a slow loop unless rows or columns are contiguous and do not overlap."""
    (height, width), (down, along) = array.shape[-2:], array.strides[-2:]
    size = real.itemsize
    by_rows = (along == size or width == 1) and (down >= width * size or height == 1)
    by_columns = (down == size or height == 1) and (along >= height * size or width == 1)
    return array if array.dtype == real and (by_rows or by_columns) else array.astype(real, order="C")


def compile_matmul(job: MatmulJob) -> Runner:
    job = merged_matmul(job)
    real, out = job.working_float, job.out
    a, b = job.a.compact_batch(), job.b.compact_batch()
    plain = out.storage == real and out.strides[-1] <= 1
    finished = plain and not job.bias and job.pack is rounding.unrounded

    @functools.cache
    def finisher(sums: Spec) -> Runner:
        graph = finishing_graph(job.pack, bool(job.bias), real)
        sources = (Source.MEMORY, Source.MEMORY if job.bias else Source.ABSENT)
        return compile_kernel(KernelJob(graph, out.shape, sources, (sums, job.bias), (out,)))

    shares = _shares(a.shape, b.shape, out.shape)
    apart = make_spec(out.shape, FLOAT32)
    unrounded = apart.view(out.shape, out.strides)  # the output's memory, while it holds float32 sums

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        left, right, bias = operands
        (result,) = outputs
        in_place = plain and (bias is None or bias.buffer is not result.buffer)
        sums, spec = (result, unrounded) if in_place else (scratch(apart), apart)
        x, y, products = _for_blas(left.stored(a), real), _for_blas(right.stored(b), real), sums.stored(spec)
        with _serial_blas():
            spread(lambda cuts: np.matmul(x[cuts[0]], y[cuts[1]], out=products[cuts[2]]), shares, len(shares))
        if not finished:
            finisher(spec)((sums, bias), outputs)

    return run
