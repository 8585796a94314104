"""Python values as JSON. Reading them imports nothing of the user's, and calls no constructor of theirs."""

import dataclasses
import importlib
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from ttml.common.tokenizer import CharTokenizer

KIND = "__ttml__"


def encode(value: Any) -> Any:
    """What JSON lacks becomes an object that names its kind under `KIND`."""
    match value:
        case Enum():
            return {KIND: "enum", "class": _class_name(value), "value": value.name}
        case np.generic() | np.ndarray():
            return value.tolist()
        case None | int() | float() | str():
            return value
        case list():
            return [encode(each) for each in value]
        case tuple():
            return {KIND: "tuple", "value": encode(list(value))}
        case Mapping() if all(type(key) is str and key != KIND for key in value):
            return {key: encode(each) for key, each in value.items()}
        case Mapping():
            return {KIND: "dict", "value": encode([list(item) for item in value.items()])}
        case PurePath():
            return {KIND: "path", "value": str(value)}
        case CharTokenizer():
            return {KIND: "characters", "value": list(value.stoi)}
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {KIND: "dataclass", "class": _class_name(value), "value": encode(fields)}
    raise TypeError(
        f"save_checkpoint: a {type(value).__name__} cannot be saved; use numbers, text, paths, lists, tuples, dicts, "
        "enums and dataclasses"
    )


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    if KIND not in value:
        return {key: decode(each) for key, each in value.items()}
    contents = decode(value["value"])
    if "class" in value:
        return _instance(value["class"], contents)
    makers: dict[str, Any] = {"tuple": tuple, "dict": dict, "path": Path, "characters": CharTokenizer.from_tokens}
    return makers[value[KIND]](contents)


def _class_name(value: Any) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _instance(class_name: str, contents: Any) -> Any:
    """An enum's member from its name, or a dataclass from its fields."""
    module, _, path = class_name.partition(":")
    if module.startswith("ttml.models."):
        with suppress(ImportError):
            importlib.import_module(module)
    kind: Any = sys.modules.get(module)
    for name in path.split("."):
        kind = getattr(kind, "__dict__", {}).get(name)
    if isinstance(contents, dict) and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        instance = object.__new__(kind)
        for field in dataclasses.fields(kind):
            if field.name in contents:
                object.__setattr__(instance, field.name, contents[field.name])
        return instance
    if (
        isinstance(contents, str)
        and isinstance(kind, type)
        and issubclass(kind, Enum)
        and contents in kind._member_map_
    ):
        return kind[contents]
    # The weights beside it must still load.
    warnings.warn(f"a checkpoint holds a {path} of {module}, which is not imported: giving plain values", stacklevel=1)
    return SimpleNamespace(**contents) if isinstance(contents, dict) else contents
