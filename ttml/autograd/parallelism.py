"""What each axis of the open device is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from ttml.device.mesh import Mesh
from ttml.device.runtime import handle, modes


def mesh_for(mesh_shape: Sequence[int], enable_ddp: bool = False, enable_tp: bool = False) -> Mesh:
    """The mesh of a `device_config`. One kind of parallelism takes every chip; with both, the shape is [dp, tp]."""
    if len(mesh_shape) > 2:
        raise ValueError(f"mesh_shape {list(mesh_shape)} has {len(mesh_shape)} sizes; give two, such as [2, 4]")
    given = Mesh(mesh_shape)
    shape, chips = given.shape, given.num_devices()
    if chips == 1:
        return Mesh((1, 1))
    if not (enable_ddp or enable_tp):
        raise ValueError(f"mesh_shape {list(shape)} has {chips} chips; set enable_ddp or enable_tp to use them")
    if enable_ddp and enable_tp:
        if len(shape) != 2:
            raise ValueError(f"enable_ddp with enable_tp needs a mesh_shape [dp, tp], not {list(shape)}")
        return given
    used, unused = ("dp", "tp") if enable_ddp else ("tp", "dp")
    return Mesh((chips, 1), (used, unused)) if shape == (chips, 1) else Mesh((1, chips), (unused, used))


@dataclass
class DistributedConfig:
    enable_ddp: bool = False
    enable_tp: bool = False


@dataclass(frozen=True)
class ParallelismContext:
    mesh: Mesh

    def get_ddp_size(self) -> int:
        return self.mesh.axis_size("dp")

    def get_tp_size(self) -> int:
        return self.mesh.axis_size("tp")

    def is_ddp_enabled(self) -> bool:
        return self.get_ddp_size() > 1

    def is_tp_enabled(self) -> bool:
        return self.get_tp_size() > 1

    def get_ddp_axis(self) -> int | None:
        return self.mesh.axis_index("dp") if self.is_ddp_enabled() else None

    def get_tp_axis(self) -> int | None:
        return self.mesh.axis_index("tp") if self.is_tp_enabled() else None


class ParallelismMethods:
    """AutoContext's way to name the axes of a device that was opened by its shape alone."""

    _parallelism: ParallelismContext | None = None

    def initialize_parallelism_context(self, config: DistributedConfig) -> None:
        """Call it before making any tensor that is sharded."""
        mesh = mesh_for(handle.get_device().shape, config.enable_ddp, config.enable_tp)
        handle.close_device()
        self._parallelism = ParallelismContext(handle.open_mesh(mesh).mesh)

    def is_parallelism_context_initialized(self) -> bool:
        return self._parallelism is not None and self._parallelism.mesh is modes.mesh

    def get_parallelism_context(self) -> ParallelismContext:
        if self._parallelism is None or not self.is_parallelism_context_initialized():
            raise RuntimeError("the open device has no parallelism context; call initialize_parallelism_context first")
        return self._parallelism
