"""Writing the elements that `gather` would read."""

import numpy as np

from ttml.device.dtypes import FLOATS, Array
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.spec import make_spec
from ttml.device.strides import normalize_dim
from ttml.device.tensor import Tensor


def _scatter(x: Array, axis: int, index: Array, values: Array, out: Array) -> None:
    out[...] = x
    out, index = np.atleast_1d(out, index)
    check_range("scatter", "index", index, out.shape[axis])
    corner = tuple(slice(None if number == axis else size) for number, size in enumerate(index.shape))
    np.put_along_axis(out[corner], index, values, axis)


def scatter(tensor: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """A copy with `values`, of the tensor's dtype, where `index` says along `dim`."""
    shape, axis = tensor.shape, normalize_dim("scatter", dim, len(tensor.shape))
    if index.dtype in FLOATS:
        raise TypeError(f"scatter: the indices are {index.dtype.name}; give integers")
    sizes = enumerate(zip(index.shape, shape, strict=False))
    if len(index.shape) != len(shape) or any(used > size and number != axis for number, (used, size) in sizes):
        raise ValueError(f"scatter: an index of shape {index.shape} must fit inside {shape}, except along dim {dim}")
    return run_on_host(_scatter, (tensor, axis, index, values), make_spec(shape, tensor.dtype, tensor.layout))[0]
