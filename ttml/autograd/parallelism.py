"""What each axis of the open device is for, and the other processes of the job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from ttml.device.mesh import Mesh, handle, ranks
from ttml.device.ops import sockets
from ttml.device.runtime.context import current_device

if TYPE_CHECKING:
    from ttml.autograd.tensor import Tensor


def mesh_for(
    mesh_shape: Sequence[int], enable_ddp: bool = False, enable_tp: bool = False, enable_fsdp: bool = False
) -> Mesh:
    """The mesh of a `device_config`. One kind of parallelism takes every chip, and two an axis each: dp, fsdp, tp."""
    if len(mesh_shape) > 2:
        raise ValueError(f"mesh_shape {list(mesh_shape)} has {len(mesh_shape)} sizes; give two, such as [2, 4]")
    given = Mesh(mesh_shape)
    shape, chips = given.shape, given.num_devices()
    if chips == 1:
        return Mesh((1, 1))
    names = [name for name, enabled in {"dp": enable_ddp, "fsdp": enable_fsdp, "tp": enable_tp}.items() if enabled]
    if not names:
        raise ValueError(f"mesh_shape {list(shape)} has {chips} chips; set enable_ddp or enable_tp, or enable_fsdp")
    if len(names) > 1:
        if len(shape) != len(names):
            raise ValueError(f"mesh_shape {list(shape)} must be [{', '.join(names)}], and at most two can be enabled")
        return Mesh(shape, names)
    used, unused = names[0], "tp" if enable_ddp else "dp"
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


class SocketType(Enum):
    """Both travel by MPI here."""

    MPI = 0
    FABRIC = 1


class SocketManager:
    """Passes a Tensor's value, or with `use_grad` its gradient, between ranks. Each chip's shard goes to its twin."""

    def send(
        self, tensor: Tensor, distributed_ctx: ranks.DistributedContext, rank: int, use_grad: bool = False
    ) -> None:
        sockets.send(tensor.get_grad() if use_grad else tensor.value, distributed_ctx, rank)

    def recv(
        self, tensor: Tensor, distributed_ctx: ranks.DistributedContext, rank: int, use_grad: bool = False
    ) -> Tensor:
        """Fill `tensor`, which must have the shape of what was sent, and return it."""
        (tensor.set_grad if use_grad else tensor.set_value)(sockets.receive(distributed_ctx, rank, tensor.value))
        return tensor


class ParallelismMethods:
    """AutoContext's way to name the axes of a device that was opened by its shape alone, and to reach other ranks."""

    _parallelism: ParallelismContext | None = None

    def initialize_parallelism_context(self, config: DistributedConfig) -> None:
        """Call it before making any tensor that is sharded."""
        mesh = mesh_for(handle.get_device().shape, config.enable_ddp, config.enable_tp)
        handle.close_device()
        self._parallelism = ParallelismContext(handle.open_mesh(mesh).mesh)

    def is_parallelism_context_initialized(self) -> bool:
        return self._parallelism is not None and self._parallelism.mesh is current_device.mesh

    def get_parallelism_context(self) -> ParallelismContext:
        if self._parallelism is None or not self.is_parallelism_context_initialized():
            raise RuntimeError("the open device has no parallelism context; call initialize_parallelism_context first")
        return self._parallelism

    def initialize_distributed_context(self, *argv: str) -> None:
        """Join the job that the MPI launcher started. Without one, there is a single rank."""
        ranks.communicator()

    def get_distributed_context(self) -> ranks.DistributedContext:
        return ranks.DistributedContext()

    def initialize_socket_manager(self, socket_type: SocketType) -> None:
        SocketType(socket_type)

    def get_socket_manager(self) -> SocketManager:
        return SocketManager()
