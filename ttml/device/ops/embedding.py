"""Looking up rows of a table."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.accumulation import add_at
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.ops.layer_checks import require_floats, require_integers, trailing
from ttml.device.ops.views import regroup
from ttml.device.runtime.kernel import ROW, Kernel
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec


@planner
def _plan_embedding(ids: Spec, table: Spec) -> Spec:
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
    return run_on_host(_embedding, (ids, table), _plan_embedding(ids.spec, table.spec))[0]


@Kernel
def _without_row(x: Block, row: Block, left_out: Block) -> Block:
    return np.where(row == left_out, 0, x)


def without_row(table: Tensor, row: int | None) -> Tensor:
    """`table` with zeros in one row."""
    return table if row is None else _without_row(table, ROW, row)


def embedding_backward(grad: Tensor, ids: Tensor, rows: int) -> Tensor:
    """The table's gradient. Repeated ids add up in float32."""
    count, width = ids.spec.size, grad.spec.shape[-1]
    grad, ids = regroup(grad, (count, width)), regroup(ids, (count, 1))
    return add_at("embedding_backward", grad, ids, 0, (rows, width), grad.spec.dtype)
