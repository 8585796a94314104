"""The files of a Hugging Face model, from a folder or from the hub. Only JSON and safetensors are ever read."""

import importlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
WEIGHT_FILES = (WEIGHTS, INDEX, "model-*.safetensors")
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class _DownloadBar(tqdm):  # type: ignore[type-arg]
    """Files that are already in the cache get no progress bar, and neither does a log."""

    opened = ExitStack()  # the hub's client leaves its bars open, to be drawn again amid later output

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["delay"] = 1.0
        if not sys.stderr.isatty():
            options["disable"] = True
        super().__init__(*arguments, **options)
        self.opened.callback(self.close)

    def display(self, *arguments: Any, **options: Any) -> None:
        if self.format_dict["elapsed"] > 1:  # the hub's client also draws it at moments that `delay` does not cover
            super().display(*arguments, **options)


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"pretrained models need {module}: install ttml-sim with its [hub] extra") from error


def locate(model: str | Path, patterns: Sequence[str]) -> Path:
    """`model` if it is a folder; otherwise the hub's cache for that name, with the files that match `patterns`."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists():
        raise NotADirectoryError(f"{model} is a file: give the model's folder")
    if isinstance(model, Path) or not HUB_NAME.fullmatch(model):
        raise FileNotFoundError(f"there is no folder {model}: give a model's folder, or its Hugging Face name")
    if "/" in model and folder.parent.is_dir():
        raise FileNotFoundError(
            f"there is no folder {model}, though {folder.parent}/ exists: check the name. "
            f"For a Hugging Face model of that name, run from a folder that has no {folder.parent}/"
        )
    hub = import_extra("huggingface_hub")
    try:
        with _DownloadBar.opened:
            return Path(hub.snapshot_download(model, allow_patterns=list(patterns), tqdm_class=_DownloadBar))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FileNotFoundError(f"there is no folder {model}, and Hugging Face did not supply it: {cause}") from error


def parse_json(content: bytes, source: Path) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except ValueError as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{source} holds a {type(parsed).__name__}, where a JSON object belongs")
    return parsed


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(path.read_bytes(), path)


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if not (folder / INDEX).is_file():
        raise FileNotFoundError(
            f"{folder} has neither {WEIGHTS} nor {INDEX}. Pickled weights (.bin, .pt) are never loaded: "
            "convert them with transformers' save_pretrained"
        )
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(name == Path(str(name)).name for name in shards.values()):
        raise ValueError(f"{folder / INDEX} needs a weight_map from tensors to files in its own folder")
    return [folder / name for name in sorted(set(shards.values()))]


def require(hf_config: Mapping[str, Any], **supported: Sequence[object]) -> None:
    """Refuse a setting that would make the model compute something that ours does not."""
    for key, values in supported.items():
        if hf_config.get(key) is not None and hf_config[key] not in values:
            ways = " or ".join(map(repr, values)) or "models without it"
            raise ValueError(f"{key} is {hf_config[key]!r}, and ttml computes only {ways}")
