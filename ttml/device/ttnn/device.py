"""`ttnn.device`."""

from typing import NoReturn

from ttml.device.mesh.handle import get_device as GetDefaultDevice
from ttml.device.mesh.handle import get_memory_view, is_blackhole, is_wormhole_b0
from ttml.device.ttnn.calling import lacking

__all__ = ["GetDefaultDevice", "get_memory_view", "is_blackhole", "is_wormhole_b0"]


def __getattr__(name: str) -> NoReturn:
    raise lacking("ttnn.device", name)
