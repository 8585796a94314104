"""A run's figures, as they are kept in JSON, and the ratios between them."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.race import Result

_NATIVE = [name for name, each in CONTENDERS.items() if not each.held_to_avx2]
PEERS = [name for name in _NATIVE if CONTENDERS[name].framework != "ttml"]
TORCH = [name for name in PEERS if CONTENDERS[name].framework == "torch"]
FLOAT32_PEERS = [name for name in PEERS if CONTENDERS[name].precision == "float32"]
AVX2_PEERS = [f"{name}-avx2" for name in FLOAT32_PEERS]


@dataclass
class Results:
    machine: dict[str, Any]
    commands: list[str] = field(default_factory=list)
    sections: dict[str, dict[str, dict[str, Result]]] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Results":
        return Results(**json.loads(path.read_text()))

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(asdict(self), indent=1) + "\n")
        unfinished.replace(path)

    def rows(self, section: str) -> list[str]:
        return list(self.sections.get(section, {}))

    def best(self, section: str, row: str, names: Sequence[str], figure: str = "seconds") -> float | None:
        """The least `figure` of those `names` that have one."""
        results = self.sections.get(section, {}).get(row, {})
        return min((results[name][figure] for name in names if figure in results.get(name, {})), default=None)

    def ratio(
        self, section: str, row: str, above: Sequence[str], below: Sequence[str], figure: str = "seconds"
    ) -> float | None:
        """The best of `above` over the best of `below`. With the peers above, it is how many times faster ttml is."""
        top, bottom = (self.best(section, row, names, figure) for names in (above, below))
        return top / bottom if top is not None and bottom else None


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None
