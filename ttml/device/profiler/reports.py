"""A profile as text, as HTML and as a Chrome trace."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttml.device.card.cost import STEP_ERROR
from ttml.device.card.pages import in_units

if TYPE_CHECKING:
    from ttml.device.profiler import Launched, Profile

OUTSIDE = "(no module)"
# In microseconds. It is exact in binary and in nanoseconds, so no viewer rounds neighbouring spans into an overlap.
TRACE_TICK = 1 / 8
LABELS: dict[str, Callable[[Launched], str]] = {
    "op": lambda program: program.name,
    "module": lambda program: re.sub(r"(?<=/)\d+(?=/|$)", "*", program.module) or OUTSIDE,  # blocks are added up
    "program": lambda program: f"{program.name} {program.module}{' (backward)' * program.is_backward}".strip(),
}
COLUMNS = ("calls", "tiles", "cores", "passes", "bytes", "padding", "ms", "backward", "share", "bound", "basis")


def seconds_of(programs: Sequence[Launched]) -> float:
    return sum(program.seconds for program in programs)


def grouped(profile: Profile, by: str) -> list[tuple[str, list[Launched]]]:
    """Groups of programs, slowest first; or by `program`, each alone and in order."""
    if by not in LABELS:
        raise ValueError(f"a profile has no table by {by!r}: choose from {', '.join(LABELS)}")
    if by == "program":
        return [(LABELS[by](program), [program]) for program in profile.programs]
    groups = defaultdict(list)
    for program in profile.programs:
        groups[LABELS[by](program)].append(program)
    return sorted(groups.items(), key=lambda group: -seconds_of(group[1]))


def _prevailing(programs: Sequence[Launched], field: str) -> str:
    """The value of `field` that most of the time has."""
    times: Counter[str] = Counter()
    for program in programs:
        times[getattr(program, field)] += round(program.seconds * 1e9)
    return times.most_common(1)[0][0]


def _cells(programs: Sequence[Launched], total: float) -> list[str]:
    moved, seconds = sum(program.bytes for program in programs), seconds_of(programs)
    return [
        str(len(programs)),
        str(sum(program.tiles for program in programs)),
        str(max(program.cores for program in programs)),
        str(sum(program.passes for program in programs)),
        in_units(moved),
        f"{sum(program.padding * program.bytes for program in programs) / max(moved, 1):.0%}",
        f"{seconds * 1e3:.3f}",
        f"{seconds_of([program for program in programs if program.is_backward]) / seconds:.0%}",
        f"{seconds / total:.1%}",
        _prevailing(programs, "bound"),
        _prevailing(programs, "basis"),
    ]


def _rows(profile: Profile, by: str) -> list[list[str]]:
    total = profile.seconds
    return [[by, *COLUMNS], *([label, *_cells(programs, total)] for label, programs in grouped(profile, by))]


def as_html(profile: Profile) -> str:
    """The table by op and the summary, for a notebook."""
    import html  # here, since its tables take half a megabyte

    def line(tag: str, cells: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

    head, *rows = _rows(profile, "op")
    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    notes = line("p", summary(profile).splitlines())
    return f"<table><thead><tr>{line('th', head)}</tr></thead><tbody>{body}</tbody></table>{notes}"


def table(profile: Profile, by: str) -> str:
    rows = _rows(profile, by)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows)


def verdict(profile: Profile) -> str:
    if profile.fits:
        return "fits"
    card = profile.card
    is_over = (
        profile.peak_dram_bytes > card.dram_bytes or profile.peak_l1_bytes > card.cores * card.l1_allocatable_bytes
    )
    return "does not fit" if is_over else "does not fit, because free memory is too fragmented"


def step_time(profile: Profile) -> str:
    median, worst = STEP_ERROR
    return (
        f"estimated time: {profile.wall_seconds * 1e3:,.1f} ms untraced "
        f"(on four published Blackhole steps, {median:.0%} off at the median and {worst:.0%} at worst)"
    )


def summary(profile: Profile) -> str:
    card, several = profile.card, profile.chips > 1
    where = f"each of {profile.chips} {card.name} chips" if several else f"one {card.name} chip"
    lines = [
        step_time(profile),
        f"{len(profile.programs)} programs on {where}: {profile.seconds * 1e3:.3f} ms on the device, "
        f"beside {profile.host_seconds * 1e3:.3f} ms of host dispatch",
        f"peak DRAM{' on each chip' * several}: {in_units(profile.peak_dram_bytes)} of {in_units(card.dram_bytes)}"
        + f"; peak L1: {in_units(profile.peak_l1_bytes)}" * bool(profile.peak_l1_bytes)
        + f"; this {verdict(profile)}" * (not profile.fits),
        *(f"- {each}" for each in profile.advice()),
    ]
    return "\n".join(lines)


def starts(profile: Profile) -> list[float]:
    """When each program begins, and then when the last ends."""
    return list(itertools.accumulate((program.seconds for program in profile.programs), initial=0.0))


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    times = [round(seconds * 1e6 / TRACE_TICK) * TRACE_TICK for seconds in starts(profile)]

    def span(name: str, track: int, first: int, last: int, **more: Any) -> dict[str, Any]:
        start, end = times[first], times[last + 1]
        return {"ph": "X", "name": name, "pid": 0, "tid": track, "ts": start, "dur": end - start, **more}

    yield {"ph": "M", "name": "process_name", "pid": 0, "args": {"name": f"{profile.card.name} (estimated)"}}
    for track, title in enumerate(("modules", "programs"), 1):
        yield {"ph": "M", "name": "thread_name", "pid": 0, "tid": track, "args": {"name": title}}
    labels = [(each.module or OUTSIDE) + " (backward)" * each.is_backward for each in profile.programs]
    for label, run in itertools.groupby(range(len(labels)), labels.__getitem__):
        numbers = list(run)
        yield span(label, 1, numbers[0], numbers[-1])
    for number, program in enumerate(profile.programs):
        figures = {name: value for name, value in program._asdict().items() if name != "program"}
        yield span(program.name, 2, number, number, cat=program.bound, args=figures)
        yield {"ph": "C", "name": "DRAM", "pid": 0, "ts": times[number], "args": {"bytes": program.dram_bytes}}


def save_trace(profile: Profile, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(json.dumps({"traceEvents": list(_events(profile))}), encoding="utf-8")
