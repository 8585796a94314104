"""The written list of the tt-train and ttnn names that ttml supports."""

import ast
import functools
import importlib.resources
import pkgutil
from inspect import Parameter, Signature
from typing import Any

import yaml

Members = dict[str, Signature | None]


@functools.cache
def supported() -> dict[str, Members]:
    """For each module or class, its names, each with its signature on tt-train. Defaults are given as source text."""
    listed = yaml.safe_load(importlib.resources.files(__package__).joinpath("tt_train.yaml").read_text("utf-8"))
    return {home: {line.partition("(")[0]: _signature(line) for line in lines} for home, lines in listed.items()}


def resolve(path: str) -> Any:
    """What a dotted name in `ttml` or `ttnn` refers to here."""
    return pkgutil.resolve_name("ttml.device" + path.removeprefix("ttnn") if path.startswith("ttnn") else path)


def _signature(line: str) -> Signature | None:
    if "(" not in line:
        return None
    definition: Any = ast.parse(f"def {line}: ...").body[0]
    found = definition.args
    kinds = [
        (found.posonlyargs, Parameter.POSITIONAL_ONLY),
        (found.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([found.vararg], Parameter.VAR_POSITIONAL),
        (found.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([found.kwarg], Parameter.VAR_KEYWORD),
    ]
    defaults = dict(zip(reversed(found.posonlyargs + found.args), reversed(found.defaults), strict=False))
    defaults |= dict(zip(found.kwonlyargs, found.kw_defaults, strict=True))
    return Signature(
        [
            Parameter(each.arg, kind, default=ast.unparse(defaults[each]) if defaults.get(each) else Parameter.empty)
            for arguments, kind in kinds
            for each in filter(None, arguments)
        ]
    )
