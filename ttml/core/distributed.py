"""Opening a mesh of simulated chips, and keeping data-parallel replicas in step."""

import math
from collections.abc import Iterable, Mapping, Sequence

from ttml.autograd.parallelism import mesh_for
from ttml.autograd.tensor import Tensor
from ttml.device.card import scopes
from ttml.device.mesh import Axis, Mesh, Sharding, shards
from ttml.device.ops import collectives
from ttml.device.runtime import handle, modes
from ttml.device.runtime.handle import MeshDevice

__all__ = [
    "Mesh",
    "Sharding",
    "close_device_mesh",
    "concat_mesh_to_tensor_composer",
    "create_mesh_composer",
    "enable_fabric",
    "maybe_mesh",
    "mean_over_chips",
    "mesh",
    "mesh_for",
    "open_device_mesh",
    "shard_tensor_to_mesh_mapper",
    "sync_buffers",
    "sync_gradients",
    "synchronize_gradients",
]


def open_device_mesh(mesh: Mesh | Sequence[int], device_ids: Sequence[int] | None = None) -> Mesh:
    """From now on every program runs on each chip of `mesh`. A plain shape gets the axes `dp` and `tp`."""
    return handle.open_mesh(mesh if isinstance(mesh, Mesh) else Mesh(mesh), device_ids).mesh


def close_device_mesh() -> None:
    handle.close_device()


def maybe_mesh() -> Mesh | None:
    return modes.mesh


def mesh() -> Mesh:
    if modes.mesh is None:
        raise RuntimeError('no mesh is open; call ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "tp"))) first')
    return modes.mesh


def enable_fabric(num_devices: int) -> None:
    """tt-train starts its Ethernet fabric here. Simulated chips are always linked, so only the count is checked."""
    Mesh((num_devices,))


def _current(device: MeshDevice) -> Mesh:
    """The device's mesh, under the names that its axes have been given since."""
    return modes.mesh if modes.mesh and modes.mesh.shape == device.mesh.shape else device.mesh


def shard_tensor_to_mesh_mapper(device: MeshDevice, dim: int, cluster_axis: Axis = None) -> Sharding:
    """Split `dim` along one axis of the mesh, or by default over all its chips."""
    return _current(device).axis_mapper(cluster_axis, dim)


def concat_mesh_to_tensor_composer(mesh_device: MeshDevice, dim: int) -> Sharding:
    """Join every chip's shard along `dim`."""
    return _current(mesh_device).axis_mapper(None, dim)


def create_mesh_composer(mesh_device: MeshDevice, dims: Sequence[int | None]) -> Sharding:
    """Join along a tensor dimension for each mesh axis. With None, the first chip along that axis is read."""
    grid = _current(mesh_device)
    if len(dims) != len(grid.shape):
        raise ValueError(f"create_mesh_composer: give a dim for each axis of mesh shape {grid.shape}, not {dims}")
    placements = (None if dim is None else grid.axis_mapper(n, dim).placements[n] for n, dim in enumerate(dims))
    return Sharding(grid, tuple(placements))


def sync_gradients(parameters: Mapping[str, Tensor], axis_names: Sequence[str] = ("dp",)) -> None:
    """Average each gradient over the replicas along those of `axis_names` that the mesh has."""
    names = [axis_names] if isinstance(axis_names, str) else axis_names
    axes = collectives.axes_of([name for name in names if modes.mesh and modes.mesh.has_axis(name)])
    if not axes:
        return
    with scopes.named("sync_gradients"):
        for parameter in {id(each.tensor): each.tensor for each in parameters.values()}.values():
            if parameter.raw_grad is not None:
                parameter.raw_grad = collectives.all_reduce(parameter.raw_grad, _replicas(parameter, axes), "mean")


def synchronize_gradients(parameters: Mapping[str, Tensor]) -> None:
    """Average each gradient along every axis on which its parameter is replicated, whatever the axes are called."""
    sync_gradients(parameters, modes.mesh.axis_names if modes.mesh else ())


def _replicas(parameter: Tensor, axes: Sequence[int]) -> list[int]:
    """Those of `axes` along which `parameter` is not split: to average its parts would mix different weights."""
    placements = Sharding.from_tensor(parameter).placements
    split = {axis for axis, shard in enumerate(placements) if shard and shard.dim is not None}
    return [axis for axis in axes if axis not in split]


def sync_buffers(buffers: Iterable[Tensor]) -> None:
    """Give every replica the first one's values, such as the running statistics of a batch norm."""
    for buffer in buffers:
        now = Sharding.from_tensor(buffer)
        parts = Sharding(now.mesh, tuple(each if each and each.dim is not None else None for each in now.placements))
        if parts != now:
            buffer.set_value(parts.distribute(parts.compose(buffer.value), buffer.dtype, buffer.value.layout))


def mean_over_chips(tensor: Tensor) -> float:
    """The mean of every element on every chip, such as the loss of the whole batch."""
    sharding = shards.sharding_of(tensor.value)
    if sharding is None:
        return float(tensor.value.to_numpy().mean())
    each = [shards.on_chip(tensor.value, sharding.mesh, chip) for chip in sharding.mesh.chips(sharding.axes)]
    return math.fsum(shard.to_numpy().mean() for shard in each) / len(each)
