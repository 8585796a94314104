"""Scatter and gather in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Executable, GatherJob, ScatterJob
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import cell_numbers

WIDE_SLICE = 512  # from this many elements, adding slice by slice beats np.add.at


def _places(job: GatherJob | ScatterJob, count: int) -> Callable[[Tensor], Array]:
    """Reads the job's indices, each once, as places counted from the start."""
    spec = job.index.compact()

    def read(index: Tensor) -> Array:
        indices = index.stored(spec)
        if job.check:
            return job.check(indices)
        return np.where(indices < 0, indices + count, indices) if job.wraps and indices.dtype.kind == "i" else indices

    return read


def _in_slices(job: GatherJob | ScatterJob, indexed: Spec) -> bool:
    """Whether each index names a whole slice of the `indexed` tensor."""
    shape, axis, compact = job.index.shape, job.axis, job.index.compact()
    whole = all(size == indexed.shape[each] for each, size in enumerate(shape) if each != axis)
    return whole and compact.size == compact.shape[axis] == shape[axis]


def compile_gather(job: GatherJob) -> Executable:
    read, axis = _places(job, job.values.shape[job.axis]), job.axis
    in_slices, is_plain = _in_slices(job, job.values), job.values.is_dense and job.values.storage == job.out.storage

    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        values, places, out = operands[0].stored(job.values), read(operands[1]), outputs[0].stored(job.out)
        if not out.size:
            return
        if not in_slices:
            cells = cell_numbers(values.shape, axis, out.shape, places)
            cells = cells if cells.shape == out.shape else np.broadcast_to(cells, out.shape)
            values.astype(out.dtype, copy=False).take(cells, None, out, "clip")
        elif is_plain:
            values.take(places.ravel(), axis, out, "clip")  # the checked mode would copy through a buffer
        else:
            out[...] = values.swapaxes(0, axis)[places.ravel()].swapaxes(0, axis)

    return run


def compile_scatter(job: ScatterJob) -> Executable:
    read, axis, in_slices = _places(job, job.out.shape[job.axis]), job.axis, _in_slices(job, job.out)
    combine = job.op and getattr(np, job.op)
    is_wide = in_slices and job.values.size >= WIDE_SLICE * job.values.shape[axis]

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        out, places = outputs[0].stored(job.out), read(operands[1])
        values = operands[0].stored(job.values).astype(out.dtype, copy=False)
        if in_slices and not combine:
            out.swapaxes(0, axis)[places.ravel()] = values.swapaxes(0, axis)
        elif is_wide and combine:
            totals = out.swapaxes(0, axis)
            for place, each in zip(places.ravel().tolist(), values.swapaxes(0, axis), strict=True):
                total = totals[place]
                combine(total, each, out=total)
        else:
            cells = cell_numbers(out.shape, axis, values.shape, places)
            cells = cells if cells.shape == values.shape else np.broadcast_to(cells, values.shape)
            if combine:
                combine.at(out.reshape(-1), cells.ravel(), values.ravel())  # fast only when flat
            else:
                (out.reshape(-1) if out.flags.c_contiguous else out.flat)[cells] = values  # slower, but never a copy

    return run
