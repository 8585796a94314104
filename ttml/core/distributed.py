"""Opening a mesh of simulated chips, and keeping data-parallel replicas in step."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from ttml import device
from ttml.autograd.context import context
from ttml.autograd.parallelism import SocketManager, SocketType, mesh_for
from ttml.autograd.tensor import Tensor
from ttml.device.card import scopes
from ttml.device.mesh import REPLICATE, Axis, Mesh, Sharding, handle, shards
from ttml.device.ops import collectives
from ttml.device.ops.collectives import all_gather, reduce_scatter
from ttml.device.ops.collectives import scatter as mesh_partition
from ttml.device.runtime.context import current_device
from ttml.device.ttnn import distributed as ttnn_distributed
from ttml.device.ttnn.distributed import MeshComposerConfig as create_mesh_composer_config
from ttml.device.ttnn.distributed import (
    concat_mesh_to_tensor_composer,
    create_mesh_composer,
    shard_tensor_to_mesh_mapper,
)

__all__ = [
    "Mesh",
    "Sharding",
    "SocketManager",
    "SocketType",
    "all_gather",
    "all_reduce",
    "close_device_mesh",
    "concat_mesh_to_tensor_composer",
    "create_mesh_composer",
    "create_mesh_composer_config",
    "disable_fabric",
    "enable_fabric",
    "maybe_mesh",
    "mean_over_chips",
    "mesh",
    "mesh_for",
    "mesh_partition",
    "open_device_mesh",
    "reduce_scatter",
    "replicate_tensor_to_mesh_mapper",
    "shard_tensor_to_mesh_mapper",
    "sync_buffers",
    "sync_gradients",
    "synchronize_gradients",
]


def open_device_mesh(mesh: Mesh | Sequence[int], device_ids: Sequence[int] | None = None) -> Mesh:
    """From now on every program runs on each chip of `mesh`. A plain shape gets the axes `_0`, `_1`, ..."""
    if not isinstance(mesh, Mesh):
        mesh = Mesh(mesh, [f"_{axis}" for axis in range(np.size(mesh))])
    return handle.open_mesh(mesh, device_ids).mesh


def close_device_mesh() -> None:
    handle.close_device()


def maybe_mesh() -> Mesh | None:
    return cast(Mesh | None, current_device.mesh)


def mesh() -> Mesh:
    if current_device.mesh is None:
        raise RuntimeError('no mesh is open; call ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "tp"))) first')
    return cast(Mesh, current_device.mesh)


def enable_fabric(num_devices: int) -> None:
    """tt-train starts its Ethernet fabric here. Simulated chips are always linked, so only the count is checked."""
    Mesh((num_devices,))


def disable_fabric() -> None:
    """Simulated chips stay linked."""


def replicate_tensor_to_mesh_mapper(device: handle.MeshDevice) -> Sharding:
    """ttnn's function, under tt-train's name for its argument."""
    return ttnn_distributed.replicate_tensor_to_mesh_mapper(device)


def all_reduce(tensor: device.Tensor, cluster_axis: Axis = None) -> device.Tensor:
    """The sum of a raw tensor's shards, on every chip."""
    return collectives.all_reduce(tensor, cluster_axis)


def sync_gradients(parameters: Mapping[str, Tensor], axis_names: Sequence[str] = ("dp",)) -> None:
    """Average each gradient over the replicas along those of `axis_names` that the mesh has."""
    names = [axis_names] if isinstance(axis_names, str) else axis_names
    mesh = current_device.mesh
    _average(parameters, collectives.axes_of([name for name in names if mesh and mesh.has_axis(name)]))


def _average(parameters: Mapping[str, Tensor], axes: Sequence[int]) -> None:
    if not axes:
        return
    with scopes.named("sync_gradients"):
        for parameter in {id(each.tensor): each.tensor for each in parameters.values()}.values():
            if parameter.raw_grad is not None:
                parameter.raw_grad = collectives.all_reduce(parameter.raw_grad, _replicas(parameter, axes), "mean")


def synchronize_gradients(parameters: Mapping[str, Tensor], cluster_axes: Sequence[int] | None = None) -> None:
    """Average each gradient over its replicas along `cluster_axes`.

    They default to the parallelism context's data-parallel axis. Without a context, where tt-train would leave the
    replicas to drift apart, they default to every axis.
    """
    if cluster_axes is None and context.is_parallelism_context_initialized():
        sync_gradients(parameters)
    else:
        _average(parameters, collectives.axes_of(None if cluster_axes is None else list(cluster_axes)))


def _replicas(parameter: Tensor, axes: Sequence[int]) -> list[int]:
    """Those of `axes` along which `parameter` is not split: to average its parts would mix different weights."""
    placements = Sharding.from_tensor(parameter).placements
    split = {axis for axis, shard in enumerate(placements) if shard and shard.dim is not None}
    return [axis for axis in axes if axis not in split]


def sync_buffers(buffers: Iterable[Tensor]) -> None:
    """Give every replica the first one's values, such as the running statistics of a batch norm."""
    for buffer in buffers:
        now = Sharding.from_tensor(buffer)
        parts = Sharding(
            now.mesh, tuple(each if each and each.dim is not None else REPLICATE for each in now.placements)
        )
        if parts != now:
            buffer.set_value(parts.distribute(parts.compose(buffer.value), buffer.dtype, buffer.value.layout))


def mean_over_chips(tensor: Tensor) -> float:
    """The mean of every element on every chip, such as the loss of the whole batch."""
    sharding = shards.sharding_of(tensor.value)
    if sharding is None:
        return float(tensor.value.to_numpy().mean())
    each = [shards.on_chip(tensor.value, sharding.mesh, chip) for chip in sharding.mesh.chips(sharding.axes)]
    return math.fsum(shard.to_numpy().mean() for shard in each) / len(each)
