"""Times several contenders on one task: each in its own process, taking turns, so that noise falls on all alike."""

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.contenders import CACHE, CONTENDERS
from benchmarks.machine import cores

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {"JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

Result = dict[str, Any]
"""`seconds` (the median), `calls`, `memory`, `first_seconds` and `first_loss`; or `dropped`, with the reason."""


@dataclass(frozen=True)
class Pace:
    turns: int = 7
    seconds: float = 0.2  # of each turn, which has at least one call
    patience: float = 300  # seconds for a set-up, compilation included, or for a turn


@dataclass(frozen=True)
class Entry:
    contender: str
    task: str
    arguments: tuple[object, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    during_turn: Callable[[], AbstractContextManager[object]] = nullcontext


@contextmanager
def child(*arguments: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """A Python process that lasts no longer than the `with` block."""
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Lane:
    """One entry's process, and what it has reported."""

    def __init__(self, entry: Entry, pace: Pace, stack: ExitStack) -> None:
        self.entry, self.pace = entry, pace
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115 (the stack closes it)
        self.timings: list[float] = []
        self.facts: Result = {}
        environment = {**ENVIRONMENT, **os.environ, **CONTENDERS[entry.contender].environment, **entry.environment}
        command = ("-m", "benchmarks.worker", entry.contender, entry.task, json.dumps(entry.arguments))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.started = time.time()
        self.process: Any = stack.enter_context(child(*command, env=environment, **pipes))
        self._listen()

    def _listen(self) -> None:
        if not select.select([self.process.stdout], [], [], self.pace.patience)[0]:
            self.process.kill()
            self.facts = {"dropped": f"no answer in {self.pace.patience:g} s"}
        elif line := self.process.stdout.readline():
            self.facts |= json.loads(line)
            self.timings += self.facts.pop("timings", [])
        else:
            status = self.process.wait()
            self.log.seek(0)
            last_words = self.log.read().strip().rpartition("\n")[2]
            self.facts = {"dropped": f"failed with status {status}: {last_words}"}

    def take_turn(self) -> None:
        if "dropped" not in self.facts:
            with self.entry.during_turn():
                print(self.pace.seconds, file=self.process.stdin, flush=True)
                self._listen()

    def result(self) -> Result:
        if "dropped" in self.facts:
            return self.facts
        return {
            "seconds": statistics.median(self.timings),
            "calls": len(self.timings),
            "memory": self.facts["memory"],
            "first_seconds": self.facts["finished"] - self.started,
            "first_loss": self.facts["first_loss"],
        }


def race(entries: Mapping[str, Entry], pace: Pace) -> dict[str, Result]:
    """Set-ups share the cores, so `first_seconds` means something only for an entry that races alone."""
    with ExitStack() as stack:
        slowest_first = sorted(entries, key=lambda name: not CONTENDERS[entries[name].contender].compiled)
        with ThreadPoolExecutor(cores()) as starter:
            starting = {name: starter.submit(Lane, entries[name], pace, stack) for name in slowest_first}
        lanes = {name: starting[name].result() for name in entries}
        for _ in range(pace.turns):
            for lane in lanes.values():
                lane.take_turn()
        return {name: lane.result() for name, lane in lanes.items()}
