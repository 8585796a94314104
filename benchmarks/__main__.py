"""Time ttml beside PyTorch and JAX, save the figures as JSON and print them as Markdown."""

import argparse
import shlex
import sys
import time
from pathlib import Path

from benchmarks import machine
from benchmarks.contenders import CONTENDERS
from benchmarks.race import Pace, Result
from benchmarks.report import markdown, milliseconds, number
from benchmarks.results import Results
from benchmarks.sections import HOPELESS, SECTIONS, Suite
from benchmarks.workloads import WORKLOADS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for name, known in {"sections": SECTIONS, "workloads": WORKLOADS, "contenders": CONTENDERS}.items():
        choices = list(known)
        add(
            f"--{name}",
            f"-{name[0]}",
            nargs="+",
            choices=choices,
            default=choices,
            metavar="NAME",
            help=", ".join(known),
        )
    add("--turns", type=int, default=Pace.turns, help="how many each contender takes")
    add("--seconds", type=float, default=Pace.seconds, help="of each turn, which has at least one call")
    add("--patience", type=float, default=Pace.patience, help="seconds after which a set-up or a turn is dropped")
    add("--keep-slow", action="store_true", help=f"keep modes whose matmul is over {HOPELESS:g} times slower")
    add("--json", type=Path, default=Path("build/benchmarks.json"), help="where the figures go (%(default)s)")
    add("--update", action="store_true", help="keep the file's rows that this run does not measure")
    add("--report", action="store_true", help="measure nothing, and print the file's figures")
    add("--chart", type=Path, metavar="PNG", help="draw the training speed-ups")
    return parser


def _brief(result: Result) -> str:
    return result.get("dropped") or f"{number(milliseconds(result))} ms"


def _measure(options: argparse.Namespace, results: Results) -> None:
    pace = Pace(options.turns, options.seconds, options.patience)
    suite = Suite(options.workloads, options.contenders, pace, results.machine, options.keep_slow)
    start = time.monotonic()
    for section in options.sections:
        for label, row in SECTIONS[section](suite):
            results.sections.setdefault(section, {})[label] = row
            results.write(options.json)
            figures = ", ".join(f"{name} {_brief(result)}" for name, result in row.items())
            print(f"[{time.monotonic() - start:4.0f} s] {section}, {label}: {figures}", file=sys.stderr)


def main(arguments: list[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.turns < 1:
        parser.error(f"--turns is {options.turns}: give 1 or more")
    reading = options.report or options.update
    if reading and not options.json.is_file():
        parser.error(f"{options.json} does not exist: run the suite first, or name another file with --json")
    results = Results.read(options.json) if reading else Results(machine.describe())
    if not options.report:
        results.commands.append(shlex.join(["python", "-m", "benchmarks", *arguments]))
        _measure(options, results)
    print(markdown(results))
    if options.chart:
        from benchmarks.chart import draw

        draw(results, options.chart)


if __name__ == "__main__":
    main(sys.argv[1:])
