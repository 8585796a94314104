"""Lookups and cross-entropy where each chip along a mesh axis holds a run of the vocabulary."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.mesh import Axis, PerChip
from ttml.device.numerics.dtypes import FLOAT32, INT32, Array, DataType
from ttml.device.ops import collectives, reductions
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import COLUMN, Kernel
from ttml.device.tensor import Tensor


def _check_ids(ids: Array, op: str, what: str, count: int) -> None:
    check_range(op, what, ids, count)


def _first_id(op: str, what: str, ids: Tensor, run: int, cluster_axis: Axis) -> PerChip:
    """Where each chip's run begins, once `ids` are known to be within the whole vocabulary."""
    if ids.dtype.is_floating_point:
        raise TypeError(f"{op}: a {what} is {ids.dtype.name}; give integers")
    axes = collectives.axes_of(cluster_axis)
    run_on_host(_check_ids, (ids, op, what, run * (current_device.mesh.count(axes) if current_device.mesh else 1)))
    return PerChip(axes, lambda position: position * run)


@Kernel
def _own_ids(ids: Block, first: Block, run: Block) -> tuple[Block, Block]:
    local = ids.astype(np.int32) - first
    own = (local >= 0) & (local < run)
    return np.where(own, local, 0), own


def own_ids(ids: Tensor, run: int, cluster_axis: Axis, dtype: DataType) -> tuple[Tensor, Tensor]:
    """Ids into each chip's own rows, and in `dtype` a one where the row really is that chip's."""
    first = _first_id("embedding", "token id", ids, run, cluster_axis)
    local, own = _own_ids.several(ids, first, run, dtype=(INT32, dtype))
    return local, own


def _is_target(target: Block, column: Block, first: Block) -> Block:
    return column + first == target.astype(np.int32)


@Kernel
def vocab_parallel_sums(logits: Block, highest: Block, target: Block, column: Block, first: Block) -> Block:
    shifted = logits - highest
    chosen = np.where(_is_target(target, column, first), shifted, 0)
    return np.exp(shifted).sum(axis=-1, keepdims=True), chosen.sum(axis=-1, keepdims=True)




@Kernel
def _vocab_parallel_loss(highest: Block, total: Block, chosen: Block) -> Block:
    return np.log(total) - chosen, highest + np.log(total)


@Kernel
def _vocab_parallel_loss_backward(
    grad: Block, logits: Block, log_sum: Block, target: Block, column: Block, first: Block
) -> Block:
    return (np.exp(logits - log_sum) - _is_target(target, column, first)) * grad


class VocabParallelCrossEntropy:
    """Each row's loss, for `logits` [..., V / chips] and `targets` [..., 1]. Only a column a row crosses the links."""

    def __init__(self, logits: Tensor, targets: Tensor, cluster_axis: Axis) -> None:
        first = _first_id("cross_entropy", "class target", targets, logits.shape[-1], cluster_axis)
        self._logits, self._where = logits, (targets, COLUMN, first)
        highest = collectives.all_reduce(
            reductions.reduce("max", "max", logits, -1, True, FLOAT32), cluster_axis, "max"
        )
        self.constants = highest, *self._where  # the operands after the logits
        parts = vocab_parallel_sums.several(logits, *self.constants, dtype=FLOAT32)
        total, chosen = (collectives.all_reduce(each, cluster_axis) for each in parts)
        self.losses, self._log_sums = _vocab_parallel_loss.several(highest, total, chosen)

    def backward(self, grad: Tensor) -> Tensor:
        return _vocab_parallel_loss_backward(grad, self._logits, self._log_sums, *self._where, dtype=self._logits.dtype)
