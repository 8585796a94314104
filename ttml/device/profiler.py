"""A record of the programs that were launched."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ttml.device.launch import observers
from ttml.device.program import Program
from ttml.device.tensor import Tensor


@dataclass(frozen=True)
class Launched:
    name: str
    tiles: int
    blocks: int
    cores: int


@dataclass(eq=False)
class Profile:
    programs: list[Launched] = field(default_factory=list)

    def record(self, program: Program, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        plan = program.plan
        self.programs.append(Launched(program.name, plan.tiles, plan.blocks, plan.cores))


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the programs launched inside a `with` block."""
    result = Profile()
    observers.append(result.record)
    try:
        yield result
    finally:
        observers.remove(result.record)
