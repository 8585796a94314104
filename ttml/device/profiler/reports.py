"""A profile as text, and as a Chrome trace."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
COLUMNS = ("calls", "tiles", "cores", "passes", "bytes", "padding", "ms", "backward", "share", "bound")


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


def _cells(programs: Sequence[Launched], total: float) -> list[str]:
    moved, seconds = sum(program.bytes for program in programs), seconds_of(programs)
    bounds: Counter[str] = Counter()
    for program in programs:
        bounds[program.bound] += round(program.seconds * 1e9)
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
        bounds.most_common(1)[0][0],
    ]


def table(profile: Profile, by: str) -> str:
    total = profile.seconds
    rows = [[by, *COLUMNS], *([label, *_cells(programs, total)] for label, programs in grouped(profile, by))]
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


def summary(profile: Profile) -> str:
    card, several = profile.card, profile.chips > 1
    where = f"each of {profile.chips} {card.name} chips" if several else f"one {card.name} chip"
    lines = [
        f"{len(profile.programs)} programs on {where}: an estimated {profile.seconds * 1e3:.3f} ms on the device, "
        f"beside {profile.host_seconds * 1e3:.3f} ms of host dispatch if not traced",
        f"peak DRAM{' on each chip' * several}: {in_units(profile.peak_dram_bytes)} of {in_units(card.dram_bytes)}"
        + f"; peak L1: {in_units(profile.peak_l1_bytes)}" * bool(profile.peak_l1_bytes)
        + f"; this {verdict(profile)}" * (not profile.fits),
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
        yield span(program.name, 2, number, number, cat=program.bound, args=dataclasses.asdict(program))
        yield {"ph": "C", "name": "DRAM", "pid": 0, "ts": times[number], "args": {"bytes": program.dram_bytes}}


def save_trace(profile: Profile, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(json.dumps({"traceEvents": list(_events(profile))}), encoding="utf-8")
