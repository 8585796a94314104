"""How a tensor lies on a mesh, under tt-train's name for the module."""

from ttml.device.mesh import Sharding

__all__ = ["Sharding"]
