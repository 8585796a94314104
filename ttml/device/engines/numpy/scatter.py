"""Scatter and gather in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Executable, GatherJob, ScatterJob
from ttml.device.tensor import Tensor
from ttml.device.tensor.strides import cell_numbers

WIDE_SLICE = 512  # from this many elements, adding slice by slice beats np.add.at


def compile_gather(job: GatherJob) -> Executable:
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        values, index, out = operands[0].stored(job.values), operands[1].stored(job.index), outputs[0].stored(job.out)
        cells = cell_numbers(values.shape, job.axis, index.shape, index)
        values.astype(out.dtype, copy=False).take(cells, None, out, "clip")

    return run


def _compile_put(job: ScatterJob) -> Executable:
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        values, index, out = operands[0].stored(job.values), operands[1].stored(job.index), outputs[0].stored(job.out)
        cells = out.reshape(-1) if out.flags.c_contiguous else out.flat  # which is slower, but never a copy
        cells[cell_numbers(out.shape, job.axis, index.shape, index)] = values.astype(out.dtype, copy=False)

    return run


def compile_scatter(job: ScatterJob) -> Executable:
    if not job.adds:
        return _compile_put(job)
    index, axis = job.index.compact(), job.axis
    in_slices = index.size == index.shape[axis] == job.values.shape[axis] and job.values.size >= WIDE_SLICE * index.size

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        out, places = outputs[0].stored(job.out), operands[1].stored(index)
        values = operands[0].stored(job.values).astype(out.dtype, copy=False)
        if in_slices:
            totals = out[tuple(slice(None if n == axis else size) for n, size in enumerate(values.shape))]
            totals = totals.swapaxes(0, axis)
            for place, each in zip(places.ravel().tolist(), values.swapaxes(0, axis), strict=True):
                total = totals[place]
                total += each
        else:
            places = np.where(places < 0, places + out.shape[axis], places)
            cells = np.broadcast_to(cell_numbers(out.shape, axis, values.shape, places), values.shape)
            np.add.at(out.reshape(-1), cells.ravel(), values.ravel())  # fast only when flat

    return run
