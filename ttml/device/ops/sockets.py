"""Passing tensors between the processes of a job: from one to another, or among all those of a communicator."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.mesh import Mesh, Sharding, shards
from ttml.device.mesh.ranks import DistributedContext
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import unrounded
from ttml.device.ops.sharding import describe, from_whole, to_whole, whole_shape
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


def broadcast(tensor: Tensor, communicator: Any) -> Tensor:
    """Rank 0's tensor on every rank, with any float32 values that are kept behind it."""
    wide = unrounded.behind(tensor)
    is_wide = communicator.bcast(wide is not None)
    values = to_whole(wide or tensor, tensor)
    communicator.Bcast(values)
    return unrounded.rounded("typecast", from_whole(values, tensor, FLOAT32)) if is_wide else from_whole(values, tensor)


def all_reduce(
    tensors: Sequence[Tensor | None], like: Sequence[Tensor], communicator: Any, scale: float = 1.0
) -> list[Tensor]:
    """Each tensor's sum over the ranks, times `scale`, worked in float32 and sent as one message.

    None counts as zeros. A result has the shape, dtype and sharding of its tensor in `like`.
    """
    from mpi4py import MPI

    shapes = [whole_shape(each) for each in like]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = np.zeros(ends[-1], np.float32)
    parts = [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
    for tensor, pattern, part in zip(tensors, like, parts, strict=True):
        if tensor is not None:
            np.multiply(to_whole(tensor, pattern), scale, out=part)
    communicator.Allreduce(MPI.IN_PLACE, flat)
    return [from_whole(part, pattern) for part, pattern in zip(parts, like, strict=True)]
