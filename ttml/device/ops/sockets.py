"""Passing tensors between the processes of a job."""

import numpy as np

from ttml.device.mesh import Sharding, shards
from ttml.device.ops.ranks import DistributedContext
from ttml.device.ops.sharding import describe
from ttml.device.ops.transfer import from_numpy
from ttml.device.tensor import Tensor


def send(tensor: Tensor, context: DistributedContext, rank: int) -> None:
    sharding = describe(tensor)
    mesh = sharding.mesh
    parts = [np.array(shards.on_chip(tensor, mesh, chip).stored()) for chip in mesh.chips(sharding.axes)]
    context.post((parts, tensor.dtype, sharding), rank, "tensor")


def receive(context: DistributedContext, rank: int, like: Tensor | None = None) -> Tensor:
    """The next tensor that `rank` has sent. With `like` it must have that one's shape, and takes its dtype."""
    parts, dtype, sent = context.take(rank, "tensor")
    if like is None:
        made = [from_numpy(part, dtype) for part in parts]
    elif parts[0].shape == like.shape:
        made = [from_numpy(part, like.dtype, like.layout) for part in parts]
    else:
        raise ValueError(f"recv: rank {rank} sent shape {parts[0].shape}, but the tensor to fill has {like.shape}")
    if not sent.axes:
        return made[0]
    mesh = describe(made[0]).mesh
    if mesh.shape != sent.mesh.shape:
        raise ValueError(f"recv: rank {rank} sent shards for mesh shape {sent.mesh.shape}, but {mesh.shape} is open")
    return shards.assembled(made, Sharding(mesh, sent.placements))
