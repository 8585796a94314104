# SHIM
from typing import TYPE_CHECKING, Any

from ttml.device.runtime.context import current_device

if TYPE_CHECKING:
    from ttml.device.mesh import Mesh

    mesh: Mesh | None
    dry: bool


def __getattr__(name: str) -> Any:
    return getattr(current_device, name)
