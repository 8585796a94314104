"""A run's figures as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.race import Result
from benchmarks.results import FLOAT32_PEERS, PEERS, TORCH, Results, geometric_mean
from benchmarks.sections import MATMUL_SIDE
from benchmarks.targets import targets
from benchmarks.workloads import NEW_TOKENS

Figure = Callable[[Result], float]

SPEEDUPS = {
    "`llvm` / fastest peer": ("llvm", PEERS),
    "`llvm-compiled` / fastest peer": ("llvm-compiled", PEERS),
    "`llvm-f32` / fastest float32 peer": ("llvm-f32", FLOAT32_PEERS),
    "`numpy` / `torch-f32`": ("numpy", ["torch-f32"]),
}


def milliseconds(result: Result) -> float:
    return float(result["seconds"]) * 1e3


def megabytes(result: Result) -> float:
    return float(result["memory"]) / 1e6


TABLES: list[tuple[str, str, Figure]] = [
    ("training", "A training step, ms", milliseconds),
    ("training", "Peak memory above the level after import, MB", megabytes),
    ("training", "The first step's loss, from the same weights and batch", lambda result: result["first_loss"]),
    ("matmul", "A matmul alone, GFLOPS", lambda result: 2 * MATMUL_SIDE**3 / result["seconds"] / 1e9),
    ("generation", "Greedy generation, tokens a second", lambda result: NEW_TOKENS / result["seconds"]),
    ("overheads", "Overheads, ms", milliseconds),
    ("checkpoints", "A checkpoint of gpt-medium with its optimizer, ms", milliseconds),
    ("scaling", "`llvm` with the batch changed to ten times its size, ms", milliseconds),
    ("scaling", "`llvm` with the batch changed to ten times its size, MB", megabytes),
    ("busy", "`llvm` alone (usual) and beside one busy process (changed), ms", milliseconds),
]


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures(title: str, rows: dict[str, dict[str, Result]], figure: Figure) -> str:
    names = list(dict.fromkeys(name for row in rows.values() for name in row if "seconds" in row[name]))
    cells = (
        [label, *(number(figure(row[name])) if "seconds" in row.get(name, {}) else "-" for name in names)]
        for label, row in rows.items()
    )
    return _table(title, ["", *(f"`{name}`" for name in names)], cells)


def _speedups(results: Results) -> str:
    rows = results.rows("training")
    columns = [[results.ratio("training", row, peers, [ours]) for row in rows] for ours, peers in SPEEDUPS.values()]
    cells = [[row, *map(number, ratios)] for row, *ratios in zip(rows, *columns, strict=True)]
    cells.append(["**geometric mean**", *(number(geometric_mean(column)) for column in columns)])
    return _table("Training speed, as a multiple of the peer's", ["", *SPEEDUPS], cells)


def _ops(results: Results) -> str:
    cells = (
        [
            name,
            *(number(each["seconds"] * 1e6) for each in row.values()),
            number(results.ratio("ops", name, TORCH, ["llvm"])),
        ]
        for name, row in results.sections["ops"].items()
    )
    return _table("Single ops, forward and backward, microseconds", ["", "ttml", "PyTorch", "times as fast"], cells)


def _dropped(results: Results) -> Iterator[str]:
    places: dict[tuple[str, str], list[str]] = {}
    for section, rows in results.sections.items():
        for label, row in rows.items():
            for name in (name for name in row if "dropped" in row[name]):
                places.setdefault((name, row[name]["dropped"]), []).append(f"{section} ({label})")
    for (name, reason), where in places.items():
        yield f"- `{name}`, from {', '.join(where) if len(where) < 4 else f'{len(where)} rows'}: {reason}"


def _targets(results: Results) -> str:
    cells = (
        [each.name, number(each.measured), f"{'≤' if each.at_most else '≥'} {each.goal:g}", each.verdict, each.note]
        for each in targets(results)
        if each.measured is not None or results.commands == ["python -m benchmarks"]
    )
    return _table("Targets", ["Target", "Measured", "Goal", "Verdict", "Note"], cells)


def markdown(results: Results) -> str:
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    commands = ", then ".join(f"`{command}`" for command in results.commands)
    parts = [f"Measured by {commands} on {machine['cores']} cores of {machine['cpu']}, with {versions}."]
    parts += [_speedups(results)] if results.rows("training") else []
    parts += [_figures(title, results.sections[name], figure) for name, title, figure in TABLES if results.rows(name)]
    parts += [_ops(results)] if results.rows("ops") else []
    if dropped := "\n".join(_dropped(results)):
        parts.append(f"### Dropped\n\n{dropped}")
    return "\n\n".join([*parts, _targets(results)])
