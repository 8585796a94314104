"""Run other people's programs on ttml, from a folder of clones, and print a table. Absent ones are skipped."""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.outside import pytorch, tt_train
from benchmarks.outside.program import TTML_RUN, Program, Result

LISTS = [tt_train.programs, pytorch.programs]
"""Each gives the programs of one list, from the folder of clones."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.outside", description=__doc__)
    add = parser.add_argument
    add("clones", type=Path, help="a folder with a clone of each repository, under the repository's name")
    add("-k", dest="pattern", default="", help="run only the programs whose names match this regular expression")
    add("--strict", action="store_true", help="list what `ttml run --strict` reports")
    add("--peer", action="store_true", help="instead, time each PyTorch program beside PyTorch")
    add("--losses", action="store_true", help="compare each PyTorch program's first losses with PyTorch's")
    add("--patience", type=float, default=600, help="seconds after which a command is stopped (%(default)s)")
    add("--logs", type=Path, default=Path("build/outside"), help="where each program's output goes (%(default)s)")
    return parser


def _test_counts(result: Result) -> Counter[str]:
    """From pytest's last line."""
    summaries = re.findall(r"^((?:\d+ \w+,? )+)in [\d.]+s", result.output, re.MULTILINE)
    counts = re.findall(r"(\d+) (passed|failed|error|skipped|deselected)", " ".join(summaries))
    return Counter({kind: int(count) for count, kind in counts})


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())


def _in_copies(programs: Sequence[Program], clones: Path) -> Iterator[tuple[Program, Path, Mapping[str, str]]]:
    """Each program, with a prepared copy of its clone and the variables that it needs."""
    prepared = {}
    with tempfile.TemporaryDirectory() as scratch:
        for program in programs:
            root = Path(scratch, program.clone).resolve()
            if not root.exists():
                shutil.copytree(clones / program.clone, root, symlinks=True, ignore=lambda *_: [".git"])
            if (key := (root, program.prepare)) not in prepared:
                prepared[key] = (program.prepare and program.prepare(root)) or {}
            yield program, root, prepared[key]


def _check(programs: Sequence[Program], options: argparse.Namespace) -> bool:
    """Whether none fails."""
    verdicts, tests, findings = Counter(), Counter(), set()
    options.logs.mkdir(parents=True, exist_ok=True)
    print("| Program | Result | Loss | Seconds | Note |\n|---|---|---|--:|---|")
    for program, root, variables in _in_copies(programs, options.clones):
        is_torch = "--torch" in program.options
        launcher = [*TTML_RUN, *program.options, *["--strict"] * (options.strict and not is_torch)]
        result = program.run(root, launcher, variables, options.patience)
        (options.logs / (re.sub(r"\W+", "-", program.name) + ".log")).write_text(result.output, "utf-8")
        if options.losses and is_torch and result.verdict != "FAILED":
            verdict, closeness = program.agreement(root, variables, options.patience)
            result.verdict = result.verdict if verdict == "ran" else verdict
            result.note = "; ".join(filter(None, [closeness, result.note]))
        counts = _test_counts(result)
        loss = "{:.3g} to {:.3g}".format(*result.first_and_last()) if result.losses else ""
        note = (_listed(counts) or result.note)[:200].replace("|", "\\|")
        print(f"| {program.name} | {result.verdict} | {loss} | {result.seconds:.1f} | {note} |", flush=True)
        verdicts[result.verdict] += 1
        tests += counts
        findings |= result.findings
    print(f"\nPrograms: {_listed(verdicts) or 'none'}.")
    if tests:
        print(
            f"Tests: {_listed(tests)}; {tests['passed'] / (tests.total() - tests['skipped']):.1%} of those not skipped."
        )
    if options.strict:
        print(f"--strict reports {len(findings)} lines.", *sorted(findings), sep="\n")
    return "FAILED" not in verdicts


def _time(programs: Sequence[Program], options: argparse.Namespace) -> bool:
    """Whether ttml runs all that PyTorch does."""
    ratios, runs_all = [], True
    print("Each pair is ttml's, and then PyTorch's.\n")
    print("| Program | Times PyTorch's speed | Step, ms | Start-up, s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for program, root, variables in _in_copies(
        [each for each in programs if "--torch" in each.options], options.clones
    ):
        variables = {**variables, "PYTHONDONTWRITEBYTECODE": ""}  # or start-up would be mostly Python's compiler
        launchers = [*TTML_RUN, *program.options], [sys.executable]
        program.cost(root, launchers[0], variables, options.patience)  # which fills the cache of compiled kernels
        ours, peer = (program.cost(root, launcher, variables, options.patience) for launcher in launchers)
        if ours and peer:
            ratios.append([theirs / mine for mine, theirs in zip(ours, peer, strict=True)])
            row = (
                f"{peer.step / ours.step:.2f} | {ours.step * 1e3:.4g}; {peer.step * 1e3:.4g} | "
                f"{ours.start_up:.1f}; {peer.start_up:.1f} | {ours.memory / 1e6:.0f}; {peer.memory / 1e6:.0f}"
            )
        else:
            row, runs_all = f"fails on {'ttml' if peer else 'PyTorch'} | | |", runs_all and not peer
        print(f"| {program.name} | {row} |", flush=True)
    print(f"\nPyTorch's cost over ttml's, in {len(ratios)} programs:")
    for name, column in zip(pytorch.Cost._fields, zip(*ratios, strict=True), strict=False):
        mean = statistics.geometric_mean(column)
        print(
            f"- {name.replace('_', '-')}: a geometric mean of {mean:.2f}, from {min(column):.2f} to {max(column):.2f}"
        )
    return runs_all


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if not options.clones.is_dir():
        parser.error(f"{options.clones} is not a folder")
    if options.peer and (options.losses or options.strict):
        parser.error("--peer only times the programs; give --losses or --strict in a run of their own")
    chosen = [each for listed in LISTS for each in listed(options.clones) if re.search(options.pattern, each.name)]
    absent = {each.clone for each in chosen if not (options.clones / each.clone).is_dir()}
    passed = (_time if options.peer else _check)([each for each in chosen if each.clone not in absent], options)
    if absent:
        print(f"Not in {options.clones}, so skipped: {', '.join(sorted(absent))}.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
