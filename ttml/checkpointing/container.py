"""The file itself: safetensors, with a version and JSON records in its metadata, replaced atomically."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ttml.device.numerics.dtypes import Array

FORMAT = "ttml-checkpoint"
FORMAT_VERSION = 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which then becomes `path` in one step. Whatever stops the block, `path` stays whole."""
    staging = path.with_name(f".{path.name}.partial")  # a folder, so that it also takes a library's temporary files
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        staged = staging / path.name
        yield staged
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
        staged.chmod((path if path.is_file() else staging).stat().st_mode & 0o666)
        staged.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write(path: Path, arrays: dict[str, Array], records: Mapping[str, Any]) -> None:
    metadata = {"format": FORMAT, "version": str(FORMAT_VERSION), "records": json.dumps(records, default=_plain)}
    try:
        with replacing(path) as staged:
            save_file(arrays, staged, metadata)
    except SafetensorError as error:
        raise OSError(f"could not write {path} ({error}); any earlier checkpoint there is whole") from None


@contextmanager
def reading(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The open file, and its records."""
    path.open("rb").close()  # for the ordinary OSError, which safetensors words less clearly
    try:
        with safe_open(path, "numpy") as file:
            yield file, _records(path, file.metadata() or {})
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short or is not a safetensors file ({error})") from None


def _records(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is a safetensors file, but not a ttml checkpoint")
    if metadata.get("version") != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {metadata.get('version')}, but this ttml reads {FORMAT_VERSION}: upgrade ttml"
        )
    try:
        records = json.loads(metadata["records"])
        return {name: records[name] for name in ("header", "optimizer", "scheduler", "generators")}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has damaged metadata ({error!r})") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"save_checkpoint: a {type(value).__name__} cannot be saved; use numbers, text, lists and dicts")
