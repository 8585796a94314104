"""`ttml train`: train, resume or fine-tune a model."""

import argparse
import io
import sys

from ttml import device
from ttml.cli.options import add_config_arguments, not_empty, overrides
from ttml.device import settings
from ttml.trainers import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--data", type=not_empty, metavar="PATH", help="text, JSON Lines, a folder of them, a .bin, or an IDX folder")
    add("--encoding", metavar="NAME", help="of the text (utf-8)")
    add("--out", type=not_empty, metavar="DIR", help="the run's folder (a new one under runs/)")
    add("--steps", type=int, metavar="N", help="the step to stop after")
    add("--resume", action="store_true", help="continue the run in --out")


def run(args: argparse.Namespace) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the sample may hold what the terminal's encoding lacks
    changes = overrides(args, data_path=args.data, encoding=args.encoding, max_steps=args.steps)
    with device.configure(card=args.card or settings.current().card):
        outcome = train(args.config, out=args.out, resume=args.resume, overrides=changes)
    if outcome.sample:
        print(f"\n{outcome.sample}\n")
    if outcome.export:
        print(f"exported to {outcome.export}")
    if outcome.adapter:
        print(f"adapter for peft in {outcome.adapter}")
    if outcome.val_loss is not None:
        print(f"val loss {outcome.val_loss:.4f}")
    if outcome.accuracy is not None:
        print(f"test accuracy {outcome.accuracy:.4f}")
