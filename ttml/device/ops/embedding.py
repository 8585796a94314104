"""Looking up rows of a table."""

import numpy as np

from ttml.device.dtypes import BFLOAT16, FLOAT32, Array
from ttml.device.kernel import COLUMN, ROW, Kernel
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.ops.layer_checks import require_floats, require_integers, trailing
from ttml.device.ops.matmul import summed_outer
from ttml.device.ops.views import regroup
from ttml.device.settings import planner
from ttml.device.spec import Spec, make_spec
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block

SMALL_TABLE = 256  # up to this many rows, a product with one-hot rows adds up gradients sooner than a scatter


@planner
def _plan(ids: Spec, table: Spec) -> Spec:
    require_integers("embedding", "token ids", ids)
    require_floats("embedding", weight=table)
    return make_spec((*ids.shape, trailing("embedding", "weight", table, 2).shape[1]), table.dtype)


def _embedding(ids: Array, table: Array, out: Array) -> None:
    table = table.reshape(table.shape[-2:])
    check_range("embedding", "token id", ids, len(table))
    if table.dtype == out.dtype and table.flags.c_contiguous:
        np.take(table, ids, axis=0, out=out, mode="clip")  # the checked mode would copy through a buffer
    else:
        out[...] = table[ids]


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """The rows of `table` [V, E] that `ids` name, in shape [*ids, E]."""
    return run_on_host(_embedding, (ids, table), _plan(ids.spec, table.spec))[0]


def _embedding_backward(ids: Array, grad: Array, out: Array) -> None:
    width = out.shape[-1]
    cells = ids.reshape(-1, 1).astype(np.intp) * width + np.arange(width)
    out.fill(0)
    np.add.at(out.reshape(-1), cells.ravel(), grad.astype(out.dtype, copy=False).ravel())  # fast only when flat


@Kernel
def _one_hot(ids: Block, column: Block) -> Block:
    return ids.astype(np.int32) == column


@Kernel
def _without_row(x: Block, row: Block, left_out: Block) -> Block:
    return np.where(row == left_out, 0, x)


def embedding_backward(grad: Tensor, ids: Tensor, rows: int, padding_row: int | None = None) -> Tensor:
    """The table's gradient. Repeated ids add up in float32."""
    if rows <= SMALL_TABLE and grad.dtype is BFLOAT16:
        count = ids.spec.size
        sums = summed_outer(_one_hot(regroup(ids, (count, 1)), COLUMN, shape=(count, rows), dtype=BFLOAT16), grad)
    else:
        (sums,) = run_on_host(_embedding_backward, (ids, grad), make_spec((rows, grad.shape[-1]), FLOAT32))
    return typecast(sums if padding_row is None else _without_row(sums, ROW, padding_row), grad.dtype)
