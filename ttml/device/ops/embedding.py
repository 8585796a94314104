"""Looking up rows of a table."""

import numpy as np

from ttml.device.dtypes import FLOAT32, Array
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.spec import make_spec
from ttml.device.tensor import Tensor


def _embedding(ids: Array, table: Array, out: Array) -> None:
    check_range("embedding", "token id", ids, len(table))
    if table.dtype == out.dtype:
        np.take(table, ids, axis=0, out=out, mode="clip")  # the checked mode would copy through a buffer
    else:
        out[...] = table[ids]


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """The rows of `table` [V, E] that `ids` name, in shape [*ids, E]."""
    if ids.dtype.is_floating_point:
        raise TypeError(f"embedding: token ids are {ids.dtype.name}; give integers")
    return run_on_host(_embedding, (ids, table), make_spec((*ids.shape, table.shape[-1]), table.dtype))[0]


def _embedding_backward(ids: Array, grad: Array, out: Array) -> None:
    width = out.shape[-1]
    cells = ids.reshape(-1, 1).astype(np.intp) * width + np.arange(width)
    out.fill(0)
    np.add.at(out.reshape(-1), cells.ravel(), grad.astype(out.dtype, copy=False).ravel())  # fast only when flat


def embedding_backward(grad: Tensor, ids: Tensor, rows: int) -> Tensor:
    """The table's gradient. Repeated ids add up in float32."""
    (sums,) = run_on_host(_embedding_backward, (ids, grad), make_spec((rows, grad.shape[-1]), FLOAT32))
    return typecast(sums, grad.dtype)
