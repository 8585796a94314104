"""A profile as a picture."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ttml.device.profiler import reports

if TYPE_CHECKING:
    from ttml.device.profiler import Profile

OPS_SHOWN = 12
BOUND_COLOURS = {
    "compute": "#0072b2",
    "DRAM": "#e69f00",
    "latency": "#d55e00",
    "link": "#009e73",
    "dispatch": "#999999",
}


def _draw_memory(axes: Any, profile: Profile) -> None:
    unit, size = ("GiB", 1 << 30) if profile.peak_dram_bytes >> 30 else ("MiB", 1 << 20)
    edges = [start * 1e3 for start in reports.starts(profile)]
    for is_backward, label, colour in ((False, "forward and update", "#56b4e9"), (True, "backward", "#cc79a7")):
        levels = [each.dram_bytes / size * (each.is_backward == is_backward) for each in profile.programs]
        if any(levels):
            axes.stairs(levels, edges, fill=True, color=colour, label=label)
    peak = profile.peak_dram_bytes / size
    axes.axhline(peak, color="black", linestyle=":", linewidth=1, label=f"peak, {peak:,.2f} {unit}")
    if not profile.fits:
        axes.axhline(profile.card.dram_bytes / size, color="#d55e00", label="the card's DRAM")
    axes.set(title="DRAM in use on a chip", xlabel="estimated device time (ms)", ylabel=unit, ylim=(0, peak * 1.3))
    axes.margins(x=0)
    axes.legend(loc="upper center", ncols=2, frameon=False)


def _draw_time(axes: Any, profile: Profile) -> None:
    groups = reports.grouped(profile, "op")
    if rest := groups[OPS_SHOWN:]:
        groups[OPS_SHOWN:] = [(f"{len(rest)} more", [each for _, programs in rest for each in programs])]
    rows, ends = range(len(groups)), [0.0] * len(groups)
    for bound, colour in BOUND_COLOURS.items():
        widths = [1e3 * sum(each.seconds for each in programs if each.bound == bound) for _, programs in groups]
        if any(widths):
            axes.barh(rows, widths, left=ends, color=colour, label=bound)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
    axes.set_yticks(rows, [name for name, _ in groups], parse_math=False)
    axes.invert_yaxis()
    axes.set(title="Time by op", xlabel="estimated device time (ms)", xlim=(0, max(ends) * 1.05))
    axes.legend(title="bound by", loc="lower right", frameon=False)


def save_plot(profile: Profile, path: str | os.PathLike[str]) -> None:
    if not profile.programs:
        raise ValueError("save_plot: the profile has no programs to draw; run some ops inside its `with` block")
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("save_plot needs matplotlib: install the [plot] extra") from error
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    above, below = figure.subplots(2)
    _draw_memory(above, profile)
    _draw_time(below, profile)
    figure.suptitle(
        f"{len(profile.programs)} programs, an estimated {profile.seconds * 1e3:.2f} ms on {profile.card.name}"
    )
    figure.savefig(path, dpi=120)
