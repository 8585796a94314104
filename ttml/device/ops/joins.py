"""Joining tensors."""

from collections.abc import Sequence

from ttml.device.dtypes import promote
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.views import slice_dim
from ttml.device.strides import normalize_dim
from ttml.device.tensor import Tensor


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shapes = [tensor.shape for tensor in tensors]
    if not shapes or not all(shapes):
        raise ValueError(f"concat: needs one or more tensors of rank 1 or more, not shapes {shapes}")
    axis = normalize_dim("concat", dim, len(shapes[0]))
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"concat: shapes {shapes} must agree except along dim {dim}")
    joined = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    out = empty(joined, promote(*(tensor.dtype for tensor in tensors)), tensors[0].layout)
    start = 0
    for tensor in tensors:
        stop = start + tensor.shape[axis]
        copy_into(slice_dim(out, axis, start, stop), tensor, "concat")
        start = stop
    return out
