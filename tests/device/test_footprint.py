import gc

import pytest

from ttml.device.ops import creation
from ttml.device.profiler.footprint import MemoryUsageTracker, track_dram_footprint
from ttml.device.runtime.context import current_device

SHAPE, BYTES = (384, 320), 384 * 320 * 2


def test_the_footprint_counts_what_was_there_before():
    gc.collect()
    with track_dram_footprint() as idle:
        pass
    tensor = creation.full(SHAPE, 1.0)
    with track_dram_footprint() as busy:
        (tensor + 1) * 2
    assert busy.peak_allocated_bytes - idle.peak_allocated_bytes == 3 * BYTES
    assert busy.min_largest_free_bytes == busy.arena_bytes - busy.peak_allocated_bytes
    assert busy.arena_bytes == 12 * 2**30


def test_the_tracker_reports_each_stretch(capsys):
    gc.collect()
    guard = MemoryUsageTracker.begin_capture()
    try:
        tensor = creation.full(SHAPE, 1.0)
        MemoryUsageTracker.snapshot("built")
        (tensor + 1) * 2
        MemoryUsageTracker.end_capture("stepped")
        guard.release()
        MemoryUsageTracker.end_capture("stepped")  # which scripts call once more, at their end
        built, stepped = map(MemoryUsageTracker.get_dram_usage, ("built", "stepped"))
        assert (built.peak, built.total_allocations, built.total_deallocations) == (BYTES, BYTES, 0)
        assert (stepped.peak, stepped.total_allocations, stepped.total_deallocations) == (2 * BYTES,) * 3
        MemoryUsageTracker.print_memory_usage()
        assert "480.00 KiB" in capsys.readouterr().out
    finally:
        MemoryUsageTracker.clear()
    assert not current_device.observers
    with pytest.raises(ValueError, match="no snapshot 'built'"):
        MemoryUsageTracker.get_dram_usage("built")
    with pytest.raises(RuntimeError, match="begin_capture"):
        MemoryUsageTracker.snapshot("late")
