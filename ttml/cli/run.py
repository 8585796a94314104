"""`ttml run`: a tt-train or PyTorch script on the simulated card."""

import argparse
import sys

from ttml import runner
from ttml.device.settings import CHOICES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("--torch", action="store_true", help="make `import torch` in your own files give ttml.torch")
    parser.add_argument("--card", type=str.lower, choices=CHOICES["card"], help="plan for it, and enforce its memory")
    parser.add_argument("--numerics", type=str.lower, choices=CHOICES["numerics"], help="how results are rounded")
    parser.add_argument("--profile", action="store_true", help="print what the card would run, and for how long")
    parser.add_argument("--strict", action="store_true", help="list the calls that tt-train would refuse; fail if any")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script or module, then its own arguments")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise ValueError("name a script, or a module after -m")
    options = {name: getattr(args, name) for name in ("module", "torch", "card", "numerics", "profile", "strict")}
    outcome = runner.run(command[0], command[1:], **options)
    if outcome.profile is not None:
        if any(each.module for each in outcome.profile.programs):
            print(outcome.profile.table("module"), end="\n\n", file=sys.stderr)
        print(outcome.profile, file=sys.stderr)
    for finding in outcome.findings:
        print(finding, file=sys.stderr)
    if outcome.findings:
        print(f"ttml run: {len(outcome.findings)} of this program's calls would not work on tt-train", file=sys.stderr)
    return outcome.status or int(bool(outcome.findings))
