"""The arguments that `train` and `estimate` share."""

import argparse
from typing import Any

from ttml.common.config_schema import parse_yaml
from ttml.device.settings import CHOICES
from ttml.trainers.app.recipe import shipped_configs


def not_empty(value: str) -> str:
    """An unset shell variable must not pass for an option that was left out."""
    if not value:
        raise argparse.ArgumentTypeError("it is empty; give a value, or leave the option out")
    return value


def add_revision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", type=not_empty, metavar="REV", help="the branch, tag or commit to download")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help=f"a YAML file, or one of {', '.join(shipped_configs())}")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change one key, such as lr=3e-4; repeatable")
    add("--from", dest="from_model", type=not_empty, metavar="MODEL", help="a run or Hugging Face model to start from")
    add_revision(parser)
    add("--card", choices=CHOICES["card"], type=str.lower, help="the card to plan for, within its memory")


def overrides(args: argparse.Namespace, **flags: Any) -> dict[str, Any]:
    """The changes that `--set` asks for, and then those of `flags` that were given."""
    changes = {}
    for setting in args.set:
        key, equals, value = setting.partition("=")
        is_text = key.strip().endswith("prompt")  # where a colon or a hash is not YAML's
        if not equals or not (is_text or value.strip()):
            raise ValueError(f"--set {setting}: write it as KEY=VALUE, such as batch_size=8; null removes a key")
        changes[key.strip()] = value if is_text else parse_yaml(value, f"--set {setting}")
    given = {"from_model": args.from_model, "revision": args.revision, **flags}
    return changes | {key: value for key, value in given.items() if value is not None}
