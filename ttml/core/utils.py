"""tt-train's home for the memory tracker."""

from ttml.device.profiler.footprint import MemoryUsageTracker

__all__ = ["MemoryUsageTracker"]
