"""Running results along one axis, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.engines.numpy import blas
from ttml.device.kernels.jobs import Executable, ScanJob
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor

BLOCK = 32
SHORT_SCAN = 8 * BLOCK  # up to this many terms, one plain float32 pass is both quick and accurate
_TRIANGLE = np.triu(np.ones((BLOCK, BLOCK), np.float32))


def _scan_in_blocks(x: Array, reverse: bool, out: Array) -> bool:
    """NumPy's scan adds one number at a time, so a product scans each block, and float64 carries between blocks.

    False means that `out` is spoiled by an infinity or NaN, which the triangle's zeros spread backwards.
    """
    *rows, size = x.shape
    padding = [(0, 0)] * len(rows) + [(0, -size % BLOCK)]
    terms = np.ascontiguousarray(np.pad(x, padding) if size % BLOCK else x, out.dtype)
    sums = out if out.flags.c_contiguous and out.shape == terms.shape else np.empty_like(terms)
    triangle = _TRIANGLE.T if reverse else _TRIANGLE
    blas.serially(np.matmul, terms.reshape(-1, BLOCK), triangle, sums.reshape(-1, BLOCK))
    blocks, order = sums.reshape(*rows, -1, BLOCK), -1 if reverse else 1
    carried = np.add.accumulate(blocks[..., ::order, 0 if reverse else -1], -1, np.float64)
    before = np.zeros(carried.shape, sums.dtype)
    before[..., ::order][..., 1:] = carried[..., :-1]
    blocks += before[..., None]
    if sums is not out:
        out[...] = sums[..., :size]
    return bool(np.isfinite(carried[..., -1]).all())


def accumulate(op: str, x: Array, axis: int, reverse: bool, out: Array) -> None:
    x, out = x.swapaxes(axis, -1), out.swapaxes(axis, -1)
    long_sum = op == "add" and x.size and x.shape[-1] > SHORT_SCAN
    if long_sum and _scan_in_blocks(x, reverse, out):
        return
    x, out = (x[..., ::-1], out[..., ::-1]) if reverse else (x, out)
    getattr(np, op).accumulate(x, -1, np.float64 if long_sum or op == "multiply" else out.dtype, out)


def compile_scan(job: ScanJob) -> Executable:
    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        x, out = operands[0].stored(job.values), outputs[0].stored(job.out)
        accumulate(job.op, x, job.axis, job.reverse, out)
        if job.places:
            numbers = np.arange(x.shape[job.axis], dtype=np.int32).reshape(-1, *[1] * (x.ndim - 1 - job.axis))
            np.maximum.accumulate(((x == out) | (x != x)) * numbers, job.axis, out=outputs[1].stored(job.places))

    return run
