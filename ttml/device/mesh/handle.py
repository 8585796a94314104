"""The open device, as scripts see it: one chip, or a mesh of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ttml.device.card import cards
from ttml.device.card.cards import Arch, Grid
from ttml.device.kernels.jobs import Plan
from ttml.device.mesh import Mesh, MeshBuffer, Sharding, shards
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.layout import DRAM, BufferType, Shape


@dataclass(frozen=True, eq=False)
class MeshDevice:
    mesh: Mesh

    @property
    def shape(self) -> Shape:
        return Shape(self.mesh.shape)

    def arch(self) -> Arch:
        return cards.current().arch

    def compute_with_storage_grid_size(self) -> Grid:
        return cards.current().grid

    def get_num_devices(self) -> int:
        return self.mesh.num_devices()


@dataclass(frozen=True)
class MemoryView:
    """One kind of memory on one chip."""

    num_banks: int
    total_bytes_per_bank: int
    total_bytes_allocated_per_bank: int
    total_bytes_free_per_bank: int
    largest_contiguous_bytes_free_per_bank: int


@dataclass(frozen=True)
class _Chips:
    mesh: Mesh

    def replicate(self, buffer: Buffer) -> Buffer:
        return MeshBuffer([buffer], Sharding.differing(self.mesh))

    def run(self, plan: Plan, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        shards.run_on_mesh(plan, operands, outputs, self.mesh)


def open_mesh(mesh: Mesh, device_ids: Sequence[int] | None = None) -> MeshDevice:
    """Make `mesh` the device. A single chip that was open gives way to it, and its tensors become replicated."""
    if current_device.mesh is not None:
        raise RuntimeError(f"{current_device.mesh} is already open; call close_device_mesh() first")
    chips, card = mesh.num_devices(), cards.current()
    if device_ids and not len(device_ids) == len(set(device_ids)) == chips:
        raise ValueError(f"a mesh of shape {mesh.shape} needs {chips} different device_ids, not {list(device_ids)}")
    if chips > 1 and card.link_bandwidth is None:
        raise ValueError(f"the {card.name} has no Ethernet links, so it cannot be in a mesh; use the p150")
    handle = MeshDevice(mesh)
    current_device.connect(handle, mesh, _Chips(mesh) if chips > 1 else None)
    return handle


def open_device(mesh_shape: Sequence[int] | None = None, device_ids: Sequence[int] | None = None) -> MeshDevice:
    if current_device.handle:
        raise RuntimeError("open_device: a device is already open; call close_device() first")
    mesh = Mesh(mesh_shape or (1, 1))
    if mesh.num_devices() > 1:
        return open_mesh(mesh, device_ids)
    current_device.connect(handle := MeshDevice(mesh))
    return handle


def close_device() -> None:
    current_device.connect(None)


def get_device() -> MeshDevice:
    """The open device. The first use opens a single card."""
    return current_device.handle or open_device()


def get_num_devices() -> int:
    return current_device.mesh.num_devices() if current_device.mesh else cards.current().chips


def get_arch_name() -> str:
    return cards.current().arch.value


def is_blackhole(device: MeshDevice | None = None) -> bool:
    return cards.current().arch is Arch.BLACKHOLE


def is_wormhole_b0(device: MeshDevice | None = None) -> bool:
    return cards.current().arch is Arch.WORMHOLE_B0


def get_memory_view(device: MeshDevice | None = None, buffer_type: BufferType = DRAM) -> MemoryView:
    arena = current_device.ledger.allocator().arenas[buffer_type]
    totals = (arena.capacity, arena.allocated, max(arena.capacity - arena.allocated, 0), arena.largest_free)
    return MemoryView(arena.banks, *(total // arena.banks for total in totals))
