"""The open device, as scripts see it: one chip, or a mesh of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ttml.device.card import cards, ledger
from ttml.device.card.cards import Arch, Grid
from ttml.device.mesh import Mesh
from ttml.device.runtime import modes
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


_opened: list[MeshDevice] = []


def open_mesh(mesh: Mesh, device_ids: Sequence[int] | None = None) -> MeshDevice:
    """Make `mesh` the device. A single chip that was open gives way to it, and its tensors become replicated."""
    if modes.mesh is not None:
        raise RuntimeError(f"{modes.mesh} is already open; call close_device_mesh() first")
    chips, card = mesh.num_devices(), cards.current()
    if device_ids and not len(device_ids) == len(set(device_ids)) == chips:
        raise ValueError(f"a mesh of shape {mesh.shape} needs {chips} different device_ids, not {list(device_ids)}")
    if chips > 1 and card.link_bandwidth is None:
        raise ValueError(f"the {card.name} has no Ethernet links, so it cannot be in a mesh; use the p150")
    _opened[:] = [MeshDevice(mesh)]
    modes.switch(modes.dry, mesh)
    return _opened[0]


def open_device(mesh_shape: Sequence[int] | None = None, device_ids: Sequence[int] | None = None) -> MeshDevice:
    if _opened:
        raise RuntimeError("open_device: a device is already open; call close_device() first")
    mesh = Mesh(mesh_shape or (1, 1))
    if mesh.num_devices() > 1:
        return open_mesh(mesh, device_ids)
    _opened.append(MeshDevice(mesh))
    return _opened[0]


def close_device() -> None:
    _opened.clear()
    modes.switch(modes.dry, None)


def get_device() -> MeshDevice:
    """The open device. The first use opens a single card."""
    return _opened[0] if _opened else open_device()


def get_num_devices() -> int:
    return modes.mesh.num_devices() if modes.mesh else cards.current().chips


def get_arch_name() -> str:
    return cards.current().arch.value


def is_blackhole(device: MeshDevice | None = None) -> bool:
    return cards.current().arch is Arch.BLACKHOLE


def is_wormhole_b0(device: MeshDevice | None = None) -> bool:
    return cards.current().arch is Arch.WORMHOLE_B0


def get_memory_view(device: MeshDevice | None = None, buffer_type: BufferType = DRAM) -> MemoryView:
    arena = ledger.allocator().arenas[buffer_type]
    totals = (arena.capacity, arena.allocated, max(arena.capacity - arena.allocated, 0), arena.largest_free)
    return MemoryView(arena.banks, *(total // arena.banks for total in totals))
