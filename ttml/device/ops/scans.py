"""Running sums."""

import numpy as np

from ttml.device.engines.numpy import blas
from ttml.device.numerics.dtypes import FLOAT32, FLOATS, INT32, Array
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.transfer import check_fits
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec
from ttml.device.tensor.strides import normalize_dim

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


def _cumsum(x: Array, axis: int, reverse: bool, out: Array) -> None:
    x, out = (each.swapaxes(axis, -1) for each in np.atleast_1d(x, out))
    floating, long = out.dtype.kind == "f", x.size and x.shape[-1] > SHORT_SCAN
    if floating and long and _scan_in_blocks(x, reverse, out):
        return
    x, out = (x[..., ::-1], out[..., ::-1]) if reverse else (x, out)
    if floating:
        np.add.accumulate(x, -1, np.float64 if long else out.dtype, out)
    else:
        sums = np.cumsum(x, -1, np.int64)
        check_fits("cumsum", sums, INT32)
        out[...] = sums


def cumsum(tensor: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """Running sums, from the far end if `reverse`. Each is rounded once."""
    axis = normalize_dim("cumsum", dim, len(tensor.shape))
    floating = tensor.dtype in FLOATS
    spec = make_spec(tensor.shape, FLOAT32 if floating else INT32, tensor.layout)
    (sums,) = run_on_host(_cumsum, (tensor, axis, reverse), spec)
    return typecast(sums, tensor.dtype) if floating else sums
