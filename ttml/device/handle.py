"""The open device, as scripts see it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ttml.device.layout import Shape


@dataclass(frozen=True, eq=False)
class MeshDevice:
    shape: Shape


_opened: list[MeshDevice] = []


def open_device(mesh_shape: Sequence[int] | None = None, device_ids: Sequence[int] | None = None) -> MeshDevice:
    if _opened:
        raise RuntimeError("open_device: a device is already open; call close_device() first")
    _opened.append(MeshDevice(Shape(mesh_shape or (1, 1))))
    return _opened[0]


def close_device() -> None:
    _opened.clear()


def get_device() -> MeshDevice:
    """The open device. The first use opens a single card."""
    return _opened[0] if _opened else open_device()
