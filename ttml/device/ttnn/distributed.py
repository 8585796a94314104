"""ttnn's mappers, composers and topologies. Each comes down to a `Sharding`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

from ttml.device.mesh import REPLICATE, Chip, Mesh, MeshMapperConfig, Placement, Shard, Sharding, ranks, shards
from ttml.device.mesh.handle import MeshDevice
from ttml.device.mesh.handle import get_num_devices as get_num_devices
from ttml.device.ops import sharding
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import Shape
from ttml.device.ttnn.calling import lacking


class MeshShape(Shape):
    """`MeshShape(rows, columns)` or `MeshShape([sizes])`."""

    def __new__(cls, first: int | Sequence[int], *rest: int) -> Self:
        return super().__new__(cls, first if isinstance(first, Sequence) else (first, *rest))


@dataclass
class MeshComposerConfig:
    """The tensor dimension to join along for each mesh axis. An axis that the override gives size 1 is not joined."""

    dims: Sequence[int]
    mesh_shape_override: Sequence[int] | None = None


def mesh_of(device: MeshDevice) -> Mesh:
    """The device's mesh, under the names that its axes have been given since."""
    return (
        current_device.mesh if current_device.mesh and current_device.mesh.shape == device.mesh.shape else device.mesh
    )


def _sharding(op: str, mesh: Mesh, placements: Sequence[Placement], shape: Sequence[int] | None) -> Sharding:
    """A single placement spans all the chips, in row-major order."""
    if len(placements) == 1 and (shape is None or math.prod(shape) == mesh.num_devices()):
        placements, shape = list(placements) * len(mesh.shape), None
    shape = mesh.shape if shape is None else tuple(shape)
    if not len(placements) == len(shape) == len(mesh.shape):
        raise ValueError(f"{op}: give one entry for each axis of mesh shape {mesh.shape}, not {list(placements)}")
    if any(size not in (1, whole) for size, whole in zip(shape, mesh.shape, strict=True)):
        raise ValueError(f"{op}: each size in mesh_shape_override {shape} must be 1 or that of mesh shape {mesh.shape}")
    return Sharding(mesh, tuple(each if size > 1 else REPLICATE for each, size in zip(placements, shape, strict=True)))


def create_mesh_mapper(mesh_device: MeshDevice, config: MeshMapperConfig) -> Sharding:
    return _sharding("create_mesh_mapper", mesh_of(mesh_device), config.placements, config.mesh_shape_override)


def create_mesh_composer(mesh_device: MeshDevice, config: MeshComposerConfig) -> Sharding:
    if not isinstance(config, MeshComposerConfig):
        raise TypeError(f"create_mesh_composer: got {config!r}; give ttnn.MeshComposerConfig(dims)")
    placements = [Shard(dim) for dim in config.dims]
    return _sharding("create_mesh_composer", mesh_of(mesh_device), placements, config.mesh_shape_override or None)


def replicate_tensor_to_mesh_mapper(mesh_device: MeshDevice) -> Sharding:
    return Sharding.differing(mesh_of(mesh_device))


def shard_tensor_to_mesh_mapper(device: MeshDevice, dim: int, cluster_axis: int | str | None = None) -> Sharding:
    """Split `dim` along one axis of the mesh, or by default over all its chips."""
    return mesh_of(device).axis_mapper(cluster_axis, dim)


def concat_mesh_to_tensor_composer(mesh_device: MeshDevice, dim: int) -> Sharding:
    """Join every chip's shard along `dim`."""
    return mesh_of(mesh_device).axis_mapper(None, dim)


def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """Each chip's shard, in row-major order."""
    mesh = sharding.describe(tensor).mesh
    return [shards.on_chip(tensor, mesh, chip) for chip in mesh.chips(mesh.axes(None))]


class TensorTopology:
    """How a tensor lies on its mesh."""

    def __init__(
        self, distribution_shape: Sequence[int], placements: Sequence[Placement], mesh_coords: Sequence[Chip]
    ) -> None:
        self._shape, self._placements, self._chips = MeshShape(distribution_shape), placements, mesh_coords

    def distribution_shape(self) -> MeshShape:
        return self._shape

    def placements(self) -> list[Placement]:
        return list(self._placements)

    def mesh_coords(self) -> list[Chip]:
        return list(self._chips)


def tensor_topology(tensor: Tensor) -> TensorTopology:
    found = sharding.describe(tensor)
    return TensorTopology(found.mesh.shape, found.placements, found.mesh.chips(found.mesh.axes(None)))


def update_tensor_topology(tensor: Tensor, topology: TensorTopology) -> None:
    """Say how the shards make up a whole. No value changes, so shards that differ are never marked as replicas."""
    now = sharding.describe(tensor)
    said = _sharding("update_tensor_topology", now.mesh, topology.placements(), topology.distribution_shape())
    placements = (new or old for new, old in zip(said.placements, now.placements, strict=True))
    shards.reshard(tensor, Sharding(now.mesh, tuple(placements)))


def distributed_context_barrier() -> None:
    ranks.DistributedContext().barrier()


def __getattr__(name: str) -> NoReturn:
    raise lacking("ttnn.distributed", name)
