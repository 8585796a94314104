"""tt-train's markers for Tracy. A profile here groups programs by module instead, so a marker does nothing."""

from typing import TypeVar

Marked = TypeVar("Marked")


def profiler_marker(x: Marked, name: str, dump_results: bool = False) -> Marked:
    return x


profiler_marker_start = profiler_marker_end = profiler_marker
