"""The training speed-ups as a bar chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import SPEEDUPS
from benchmarks.results import Results

COLOURS = ("#4b3f9e", "#d9822b", "#2a9d8f", "#b8b8b8")
BAR = 0.21


def draw(results: Results, path: Path) -> None:
    rows = results.rows("training")
    figure = Figure(figsize=(8, 1.8 + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, ((label, (ours, peers)), colour) in enumerate(zip(SPEEDUPS.items(), COLOURS, strict=True)):
        ratios = {n + (place - 1.5) * BAR: results.ratio("training", row, peers, [ours]) for n, row in enumerate(rows)}
        if known := {height: ratio for height, ratio in ratios.items() if ratio}:
            bars = axes.barh(list(known), list(known.values()), BAR, color=colour, label=label.replace("`", ""))
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.set_xlabel("Training steps a second, as a multiple of the peer's")
    axes.set_title(f"{results.machine['cores']} cores of {results.machine['cpu']}", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(path, dpi=130)
