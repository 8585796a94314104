"""The `ttml` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

COMMANDS = {
    "train": "train, resume or fine-tune a model",
    "generate": "continue a prompt, or chat, with a trained or pretrained model",
    "estimate": "see whether a config fits on a card, and how long a step takes there",
    "run": "run a tt-train script on the simulated card, or with --torch a PyTorch script",
    "info": "show the version, engine, CPU features, threads and card",
}
MISTAKES = (ValueError, OSError, ImportError, IndexError, MemoryError, FloatingPointError)
"""The errors that get one line instead of a traceback."""
INTERRUPTED, UNREAD = 130, 141  # as a shell reports SIGINT and SIGPIPE


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def one_line(error: BaseException) -> str:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    return " ".join(line.strip() for line in text.splitlines()) or type(error).__name__


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    overview = Parser(prog="ttml", description="tt-train without the card.")
    choices = overview.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        choices.add_parser(name, help=summary)
    name = overview.parse_args(words[:1] or ["--help"]).command

    if argv is None and name != "run":  # the process is ours
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # or transformers spends seconds importing it
    command = importlib.import_module(f"ttml.cli.{name}")
    parser = Parser(prog=f"ttml {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    args = parser.parse_args(words[1:])
    mistakes = () if os.environ.get("TTML_TRACEBACK") else MISTAKES
    try:
        return command.run(args) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except mistakes as error:
        if isinstance(error, BrokenPipeError):  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
            return UNREAD
        print(f"{parser.prog}: {one_line(error)}", file=sys.stderr)
        return 1
