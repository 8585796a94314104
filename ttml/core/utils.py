"""tt-train's home for the memory tracker."""

from ttml.device.footprint import MemoryUsageTracker

__all__ = ["MemoryUsageTracker"]
