"""Differentiable collectives along an axis of the open mesh. Off a mesh, each is the identity.

A value that is the same on several chips has two readings. As one variable, each chip holds its whole gradient. As a
variable for each chip, their gradients add up. `broadcast` goes from the first reading to the second.
"""

import functools
import math
from enum import Enum

from ttml.autograd.graph import unchanged
from ttml.autograd.kernels import launch
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.mesh import Axis, Shard, Sharding, shards
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import collectives, reductions
from ttml.device.ops.views import view_reshape
from ttml.ops import elementwise, indexing
from ttml.ops.losses import ReduceType
from ttml.ops.operands import RawOp, apply_linear


class GradOutputType(Enum):
    """Whether each chip holds the whole gradient of a gathered tensor, or only a term of it."""

    REPLICATED = 0
    SHARDED = 1


def all_reduce(tensor: Tensor, noop_backward: bool = False, cluster_axis: Axis = None) -> Tensor:
    """The sum of the shards, on every chip. With `noop_backward` the sum is read as one variable."""
    if not isinstance(noop_backward, bool):  # an axis here would silently sum over the whole mesh
        raise TypeError(f"all_reduce: noop_backward is {noop_backward!r}; give a bool, and an axis as cluster_axis=")
    total = functools.partial(collectives.all_reduce, cluster_axis=cluster_axis)
    return apply_linear("all_reduce", tensor, total, unchanged if noop_backward else total)


def broadcast(tensor: Tensor, cluster_axis: Axis = None) -> Tensor:
    """Hand a replicated tensor to work that differs from chip to chip. Its gradient is the sum of theirs."""
    collectives.axes_of(cluster_axis)  # a wrong axis is refused now, not in the backward pass
    return apply_linear("broadcast", tensor, unchanged, lambda grad: collectives.all_reduce(grad, cluster_axis))


def _along(forward: RawOp, transpose: RawOp, tensor: Tensor, dim: int, axis: Axis) -> Tensor:
    return apply_linear(forward.__name__, tensor, lambda x: forward(x, dim, axis), lambda g: transpose(g, dim, axis))


def reduce_scatter(tensor: Tensor, dim: int, cluster_axis: Axis = None) -> Tensor:
    """Each chip's part, along `dim`, of the sum of the shards."""
    return _along(collectives.reduce_scatter, collectives.all_gather, tensor, dim, cluster_axis)


def scatter(tensor: Tensor, dim: int, cluster_axis: Axis = None) -> Tensor:
    """Each chip's part, along `dim`, of a replicated tensor."""
    return _along(collectives.scatter, collectives.all_gather, tensor, dim, cluster_axis)


def all_gather(
    tensor: Tensor, dim: int, cluster_axis: Axis = None, grad_output_type: GradOutputType = GradOutputType.SHARDED
) -> Tensor:
    """The shards joined along `dim`, on every chip."""
    in_terms = GradOutputType(grad_output_type) is GradOutputType.SHARDED
    back = collectives.reduce_scatter if in_terms else collectives.scatter
    return _along(collectives.all_gather, back, tensor, dim, cluster_axis)


def vocab_parallel_embedding(ids: Tensor, weight: Tensor, cluster_axis: Axis = None) -> Tensor:
    """`embedding` where each chip holds a run of the table's rows."""
    local, own = collectives.own_ids(ids.value, weight.shape[-2], cluster_axis, weight.dtype)
    rows = indexing.embedding(indexing.token_rows(local), weight)
    return all_reduce(elementwise.mul(rows, Tensor(view_reshape(own, (*rows.shape[:-1], 1)))), True, cluster_axis)


def split_by_class(logits: Tensor, cluster_axis: Axis) -> Tensor:
    """Note on fresh logits [B, 1, S, V / chips] that each chip along the axis holds a run of the vocabulary."""
    for axis in collectives.axes_of(cluster_axis):
        shards.reshard(logits.value, Sharding.from_tensor(logits).placed(axis, Shard(3)))
    return logits


def vocab_parallel_cross_entropy_loss(
    logits: Tensor, targets: Tensor, cluster_axis: Axis = None, reduce: ReduceType = ReduceType.MEAN
) -> Tensor:
    """`cross_entropy_loss` for logits [B, 1, S, V / chips] and targets [B, S], without gathering the logits."""
    if len(logits.shape) != 4 or targets.shape != (logits.shape[0], logits.shape[2]) or logits.shape[1] != 1:
        raise ValueError(
            f"vocab_parallel_cross_entropy_loss: shapes {logits.shape} and {targets.shape} must be [B,1,S,V] and [B,S]"
        )
    if not set(collectives.axes_of(cluster_axis)) <= set(Sharding.from_tensor(logits).axes):
        raise ValueError(
            f"vocab_parallel_cross_entropy_loss: the logits {logits.shape} are the same on the chips of cluster_axis "
            f"{cluster_axis!r}, so each has the whole vocabulary; use cross_entropy_loss"
        )
    column = view_reshape(targets.value, (*logits.shape[:-1], 1))
    x = logits.get_value()
    loss = collectives.VocabParallelCrossEntropy(x, column, cluster_axis)
    each = ReduceType(reduce) is ReduceType.NONE
    count = math.prod(targets.shape) if reduce == ReduceType.MEAN else 1

    def composition(logits: Tensor) -> Tensor:
        sums = launch(collectives.vocab_parallel_sums, (logits, *loss.constants), {"dtype": FLOAT32})
        total, chosen = (all_reduce(part, True, cluster_axis) for part in sums)
        losses = elementwise.log(total) - chosen
        return losses if each else losses.sum(keepdim=True) / count

    return record_fused(
        "vocab_parallel_cross_entropy_loss",
        loss.losses if each else reductions.sum(loss.losses, keepdim=True) / count,
        (logits,),
        (x,),
        lambda grad, _: [loss.backward(grad if each else grad / count)],
        composition,
    )
