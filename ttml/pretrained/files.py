"""The files of a Hugging Face model, from a folder or from the hub. No pickle and no code is ever fetched or read."""

import glob
import importlib
import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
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
    """Imported late, since most commands need none of them, and `transformers` takes most of a second."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as that PyTorch is absent
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"pretrained models need {module}: install ttml-sim with its [hub] extra") from error


class Repository:
    """A folder or, if there is no such folder, a name on the hub, whose files then all come from one commit."""

    def __init__(self, source: str | Path, revision: str | None = None) -> None:
        self.source, self.revision = source, revision
        folder = Path(source).expanduser()
        self._local = folder if folder.is_dir() else None
        if self._local and revision:
            raise ValueError(f"{source} is a folder, so it has no revision {revision}: leave the revision out")
        if self._local:
            return
        if folder.exists():
            raise NotADirectoryError(f"{source} is a file: give the model's folder")
        if isinstance(source, Path) or not HUB_NAME.fullmatch(source):
            raise FileNotFoundError(f"there is no folder {source}: give a model's folder, or its Hugging Face name")
        if "/" in source and folder.parent.is_dir():
            raise FileNotFoundError(
                f"there is no folder {source}, though {folder.parent}/ exists: check the name. "
                f"For a Hugging Face model of that name, run from a folder that has no {folder.parent}/"
            )

    def __str__(self) -> str:
        return str(self.source)

    @property
    def is_folder_with_weights(self) -> bool:
        return self._local is not None and any((self._local / name).is_file() for name in (WEIGHTS, INDEX))

    def fetch(self, *patterns: str) -> Path:
        """A folder with the files that match `patterns`, and maybe others."""
        if self._local:
            return self._local
        hub = import_extra("huggingface_hub")
        try:
            with _DownloadBar.opened:
                options = {"revision": self.revision, "allow_patterns": list(patterns), "tqdm_class": _DownloadBar}
                folder = Path(hub.snapshot_download(self.source, **options))
        except Exception as error:  # those of the client's HTTP library have no narrower base that we can name
            raise self._explained(error) from error
        self.revision = folder.name  # the cache names a snapshot by its commit
        return folder

    def _explained(self, error: Exception) -> OSError:
        errors, cause = import_extra("huggingface_hub.errors"), str(error).strip().partition("\n")[0]
        if isinstance(error, errors.GatedRepoError):
            return PermissionError(
                f"{self} is gated: accept its terms on its Hugging Face page, then run `hf auth login` or set HF_TOKEN"
            )
        if isinstance(error, errors.RepositoryNotFoundError):
            return FileNotFoundError(
                f"there is no folder {self}, and Hugging Face has no such model: check the name, or if it is "
                "private, run `hf auth login` or set HF_TOKEN"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return FileNotFoundError(f"{self} has no revision {self.revision}: give a branch, a tag or a commit")
        if isinstance(error, errors.LocalEntryNotFoundError | ValueError):
            return FileNotFoundError(f"there is no folder {self}, and Hugging Face did not supply it: {cause}")
        return ConnectionError(f"the download of {self} failed ({cause}): run again, and finished files are kept")

    def weight_files(self) -> list[Path]:
        folder = self.fetch(WEIGHTS, INDEX)
        if (folder / WEIGHTS).is_file():
            return [folder / WEIGHTS]
        if not (folder / INDEX).is_file():
            raise FileNotFoundError(
                f"{self} has neither {WEIGHTS} nor {INDEX}. Pickled weights (.bin, .pt) are never loaded: "
                "convert them with transformers' save_pretrained"
            )
        shards = read_json(folder / INDEX).get("weight_map")
        if not isinstance(shards, dict) or not all(name == Path(str(name)).name for name in shards.values()):
            raise ValueError(f"{folder / INDEX} needs a weight_map from tensors to files in its own folder")
        names = sorted(set(shards.values()))
        folder = self.fetch(*map(glob.escape, names))
        return [folder / name for name in names]


def read_json(path: Path) -> dict[str, Any]:
    try:
        parsed = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{path} holds a {type(parsed).__name__}, where a JSON object belongs")
    return parsed


def write_json(path: Path, contents: dict[str, Any]) -> None:
    path.write_text(json.dumps(contents, indent=2, sort_keys=True) + "\n")
