"""Run other people's programs on ttml, from a folder of clones, and print a table. Absent ones are skipped."""

import argparse
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.outside import pytorch, tt_train
from benchmarks.outside.program import TTML_RUN, Result

LISTS = [tt_train.programs, pytorch.programs]
"""Each gives the programs of one list, from the folder of clones."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.outside", description=__doc__)
    add = parser.add_argument
    add("clones", type=Path, help="a folder with a clone of each repository, under the repository's name")
    add("-k", dest="pattern", default="", help="run only the programs whose names match this regular expression")
    add("--strict", action="store_true", help="list what `ttml run --strict` reports")
    add("--peer", action="store_true", help="also time each PyTorch program on PyTorch")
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


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if not options.clones.is_dir():
        parser.error(f"{options.clones} is not a folder")
    chosen = [each for listed in LISTS for each in listed(options.clones) if re.search(options.pattern, each.name)]
    absent = {each.clone for each in chosen if not (options.clones / each.clone).is_dir()}
    verdicts, tests, findings, prepared = Counter(), Counter(), set(), {}
    options.logs.mkdir(parents=True, exist_ok=True)
    print("| Program | Result | Loss | Seconds | Note |\n|---|---|---|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for program in (each for each in chosen if each.clone not in absent):
            root = Path(scratch, program.clone).resolve()
            if not root.exists():
                shutil.copytree(options.clones / program.clone, root, symlinks=True, ignore=lambda *_: [".git"])
            if (key := (root, program.prepare)) not in prepared:
                prepared[key] = (program.prepare and program.prepare(root)) or {}
            is_torch = "--torch" in program.options
            launcher = [*TTML_RUN, *program.options, *["--strict"] * (options.strict and not is_torch)]
            result = program.run(root, launcher, prepared[key], options.patience)
            (options.logs / (re.sub(r"\W+", "-", program.name) + ".log")).write_text(result.output, "utf-8")
            seconds = f"{result.seconds:.1f}"
            if options.peer and is_torch:
                peer = program.run(root, [sys.executable], prepared[key], options.patience)
                seconds += f" (PyTorch: {peer.seconds:.1f})" if peer.verdict == "ran" else " (fails on PyTorch)"
            if options.losses and is_torch and result.verdict != "FAILED":
                verdict, closeness = program.agreement(root, prepared[key], options.patience)
                result.verdict = result.verdict if verdict == "ran" else verdict
                result.note = "; ".join(filter(None, [closeness, result.note]))
            counts = _test_counts(result)
            loss = "{:.3g} to {:.3g}".format(*result.first_and_last()) if result.losses else ""
            note = (_listed(counts) or result.note)[:200].replace("|", "\\|")
            print(f"| {program.name} | {result.verdict} | {loss} | {seconds} | {note} |", flush=True)
            verdicts[result.verdict] += 1
            tests += counts
            findings |= result.findings
    print(f"\nPrograms: {_listed(verdicts) or 'none'}.")
    if tests:
        print(
            f"Tests: {_listed(tests)}; {tests['passed'] / (tests.total() - tests['skipped']):.1%} of those not skipped."
        )
    if absent:
        print(f"Not in {options.clones}, so skipped: {', '.join(sorted(absent))}.")
    if options.strict:
        print(f"--strict reports {len(findings)} lines.", *sorted(findings), sep="\n")
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
