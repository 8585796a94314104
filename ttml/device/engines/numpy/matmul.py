"""Matmul by BLAS, followed by one pass that adds the bias and rounds."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import threadpoolctl

from ttml.device import rounding, settings
from ttml.device.dtypes import FLOAT32, Array
from ttml.device.engines.loops import merged_matmul
from ttml.device.engines.numpy.kernels import compile_kernel
from ttml.device.jobs import KernelJob, MatmulJob, Runner, Source, scratch
from ttml.device.spec import Spec, make_spec
from ttml.device.tensor import Tensor
from ttml.device.tracing import Graph, Input, trace


@functools.cache
def _limit_blas_threads() -> None:
    controller = threadpoolctl.ThreadpoolController().select(user_api="blas")
    if any(library["num_threads"] > settings.thread_count() for library in controller.info()):
        controller.limit(limits=settings.thread_count())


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
    _limit_blas_threads()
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

    apart = make_spec(out.shape, FLOAT32)

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        left, right, bias = operands
        (result,) = outputs
        in_place = plain and (bias is None or bias.buffer is not result.buffer)
        sums, spec = (result, out) if in_place else (scratch(apart), apart)
        np.matmul(_for_blas(left.stored(a), real), _for_blas(right.stored(b), real), out=sums.stored(spec))
        if not finished:
            finisher(spec)((sums, bias), outputs)

    return run
