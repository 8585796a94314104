"""The file itself: safetensors, with a version, JSON records and checksums in its metadata."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ttml.checkpointing import encoding
from ttml.core.tensor_files import checksum, write_safetensors
from ttml.device.numerics.dtypes import Array

FORMAT = "ttml-checkpoint"
FORMAT_VERSION = 2
RECORDS = ("header", "optimizer", "scheduler", "generators")
FOREIGN = {  # by their first bytes
    **dict.fromkeys([b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"], "a pickle, as tt-train's checkpoints are"),
    b"PK": "a zip archive, as `torch.save` writes",
}


def write(path: Path, arrays: dict[str, Array], records: Mapping[str, Any]) -> None:
    checksums = {name: checksum(array) for name, array in arrays.items()}
    text = json.dumps(encoding.encode({**records, "checksums": checksums}))
    metadata = {"format": FORMAT, "version": str(FORMAT_VERSION), "records": text, "checksum": _text_checksum(text)}
    write_safetensors(path, arrays, metadata)


class Reader:
    """An open checkpoint. Whatever it hands out has been checked for damage, unless the file is of version 1."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self._file = path, file
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError(f"{path} is a safetensors file, but not a ttml checkpoint")
        if metadata.get("version") not in [str(each + 1) for each in range(FORMAT_VERSION)]:
            raise ValueError(
                f"{path} has format version {metadata.get('version')}, "
                f"but this ttml reads up to {FORMAT_VERSION}: upgrade ttml"
            )
        self._is_checked = metadata["version"] != "1"
        try:
            self._records = json.loads(metadata["records"])
            is_whole = all(name in self._records for name in RECORDS)
            if self._is_checked:
                is_whole &= metadata["checksum"] == _text_checksum(metadata["records"])
                is_whole &= set(self._records["checksums"]) == set(file.keys())
        except (KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise ValueError(f"{path} has damaged metadata: use an earlier checkpoint, or another copy")

    def record(self, name: str) -> Any:
        return encoding.decode(self._records.get(name)) if self._is_checked else self._records.get(name)

    def shapes(self, prefix: str) -> dict[str, list[int]]:
        """The tensors whose names begin with `prefix`, by the rest of their names."""
        names = (name for name in self._file.keys() if name.startswith(prefix))  # noqa: SIM118 (not a dict)
        return {name.removeprefix(prefix): self._file.get_slice(name).get_shape() for name in names}

    def array(self, name: str) -> Array:
        array: Array = self._file.get_tensor(name)
        if self._is_checked and checksum(array) != self._records["checksums"][name]:
            raise ValueError(
                f"{self.path} is damaged: {name} is not what was saved, so nothing was loaded; "
                "use an earlier checkpoint, or another copy"
            )
        return array


@contextmanager
def reading(path: str | Path) -> Iterator[Reader]:
    path = Path(path).expanduser()
    with path.open("rb") as file:  # also for the ordinary OSError, which safetensors words less clearly
        start = file.read(9)
    if start[:2] in FOREIGN and not start.endswith(b"{"):
        raise ValueError(
            f"{path} is {FOREIGN[start[:2]]}. Opening one can run code, so ttml does not: "
            "save its arrays as safetensors, with the program that wrote it"
        )
    try:
        with safe_open(path, "numpy") as file:
            yield Reader(path, file)
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short or is not a safetensors file ({error})") from None


def _text_checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))
