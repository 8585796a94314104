"""The arguments that `train` and `estimate` share."""

import argparse
from typing import Any

from ttml.common.config_file import parse_yaml
from ttml.device.settings import CHOICES
from ttml.trainers.recipe import shipped_configs


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help=f"a YAML file, or one of {', '.join(shipped_configs())}")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change one key, such as lr=3e-4; repeatable")
    add("--from", dest="from_model", metavar="MODEL", help="start from a run, or a Hugging Face name or folder")
    add("--card", choices=CHOICES["card"], type=str.lower, help="the card to plan for, within its memory")


def overrides(args: argparse.Namespace, **flags: Any) -> dict[str, Any]:
    """The changes that `--set` asks for, and then those of `flags` that were given."""
    changes = {}
    for setting in args.set:
        key, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--set {setting}: write it as KEY=VALUE, such as batch_size=8")
        is_text = key.strip().endswith("prompt")  # where a colon or a hash is not YAML's
        changes[key.strip()] = value if is_text else parse_yaml(value, f"--set {setting}")
    given = {"from_model": args.from_model, **flags}
    return changes | {key: value for key, value in given.items() if value is not None}
