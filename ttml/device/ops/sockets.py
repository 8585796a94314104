"""Passing tensors between the processes of a job."""

import numpy as np

from ttml.device.mesh import Mesh, Sharding, shards
from ttml.device.mesh.ranks import DistributedContext
from ttml.device.ops.sharding import describe
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor


def send(tensor: Tensor, context: DistributedContext, rank: int) -> None:
    sharding = describe(tensor)
    mesh = sharding.mesh
    parts = [np.array(shards.on_chip(tensor, mesh, chip).stored()) for chip in mesh.chips(sharding.axes)]
    context.post((parts, tensor.dtype, sharding), rank, "tensor")


def receive(context: DistributedContext, rank: int, like: Tensor | None = None) -> Tensor:
    """The next tensor that `rank` has sent. With `like` it must have that one's shape, and takes its dtype."""
    parts, dtype, sent = context.take(rank, "tensor")
    if like is not None and parts[0].shape != like.shape:
        raise ValueError(f"recv: rank {rank} sent shape {parts[0].shape}, but the tensor to fill has {like.shape}")
    mesh = current_device.mesh or Mesh((1, 1))
    if sent.axes and mesh.shape != sent.mesh.shape:
        raise ValueError(f"recv: rank {rank} sent shards for mesh shape {sent.mesh.shape}, but {mesh.shape} is open")
    sharding = Sharding(mesh, sent.placements)
    return sharding.assemble(parts, dtype) if like is None else sharding.assemble(parts, like.dtype, like.layout)
