"""`ttml.compare`: what a step loses to rounding, and where."""

from collections.abc import Callable, Sequence

from ttml.comparison.recording import record
from ttml.comparison.report import Comparison, Errors, measure
from ttml.device.runtime.context import current_device

__all__ = ["Comparison", "Errors", "compare"]


def compare(fn: Callable[[], object], numerics: Sequence[str] = ("default", "hardware")) -> Comparison:
    """Run the step `fn()` in float64 and under each of `numerics`, and report how far they are from float64.

    Every run starts from the same tensors, optimizer state and random generators, and they are left as they were.
    """
    if not callable(fn):
        raise TypeError(f"compare: got a {type(fn).__name__}; give a function that runs one step")
    if current_device.dry or current_device.chips:
        raise RuntimeError("compare: it reads every value on one chip, so call it outside a dry run or a mesh")
    runs = {mode: record(fn, mode) for mode in ([numerics] if isinstance(numerics, str) else numerics)}
    reference = record(fn, "float64")
    return Comparison({mode: measure(run, reference) for mode, run in runs.items()})
