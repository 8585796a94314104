"""Reading a corpus (text, JSON records, a folder of either, or nanoGPT's token ids), and cutting it into windows."""

import itertools
import json
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ttml.datasets.dataloader import Batch, token_batch
from ttml.datasets.hf_dataloader import InMemoryDataloader
from ttml.device.numerics.dtypes import Array

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
RECORD_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json")  # in a folder, a .json is more often a description of the data
TEXT_SUFFIXES = (".txt", ".text", ".md", *JSON_LINES_SUFFIXES)
RUN_MARK = ".ttml-run"  # the first file in a run's folder, whose metrics.jsonl is no part of a corpus around it
OTHER_FORMATS = {
    **dict.fromkeys([".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"], "unpack it first"),
    **dict.fromkeys([".rtf", ".doc", ".docx", ".odt", ".pdf", ".epub"], "save it as plain text"),
    **dict.fromkeys([".parquet", ".arrow", ".xlsx"], 'export it as JSON Lines with a "text" field'),
    **dict.fromkeys([".npy", ".npz", ".pt", ".pkl"], "write token ids as raw uint16, to a .bin"),
}
KEYS_OF_ANSWERS = {"messages", "conversations", "completion"}
DOCUMENT_SEPARATOR = "\n\n"
PIECES_AT_ONCE = 4096


def read_lines(path: Path, encoding: str = "utf-8", advice: str = "name its encoding with --encoding") -> Iterator[str]:
    """A file's lines, without a byte order mark and with every line ending as a line feed."""
    try:
        with path.open(encoding=encoding) as file:
            for line in file:
                if "\0" in line:
                    raise ValueError(f"{path} is not {encoding} text (it has NUL bytes, as UTF-16 does): {advice}")
                yield line.removeprefix("\ufeff")  # on any line, as files are often joined end to end
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is unknown: try utf-8, utf-16, cp1252 or latin-1") from None
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({getattr(error, 'reason', error)}): {advice}") from None


def read_text(path: str | Path | None = None, encoding: str = "utf-8") -> str:
    """A corpus as one string, with a blank line between documents. With no path, Python's own reference manual.

    Accents are composed (NFC), so that a letter is one character whichever system saved it.
    """
    if path is None:
        from pydoc_data.topics import topics

        return DOCUMENT_SEPARATOR.join(topics.values())
    path = Path(path).expanduser()
    pieces, blocks = _pieces(text_files(path), encoding), []
    while block := list(itertools.islice(pieces, PIECES_AT_ONCE)):  # so that the whole text is copied only once
        blocks.append(unicodedata.normalize("NFC", "".join(block)))
    text = "".join(blocks)
    if not text or text.isspace():
        raise ValueError(f"{path} holds no text")
    return text


def read_token_ids(path: str | Path) -> Array:
    """nanoGPT's `.bin`, which is little-endian uint16 ids and nothing else, mapped into memory."""
    path = Path(path).expanduser()
    size = path.stat().st_size
    if size == 0 or size % 2:
        raise ValueError(f"{path} has {size} bytes, so it is not a file of uint16 token ids")
    return np.memmap(path, "<u2", "r")


def text_files(folder: Path) -> list[Path]:
    """The files of a corpus, which may be just one."""
    if not folder.is_dir():
        return [folder]
    named = (file for file in folder.rglob("*") if file.suffix.lower() in TEXT_SUFFIXES and file.is_file())
    shown = (file for file in named if not any(part.startswith(".") for part in file.relative_to(folder).parts))
    files = sorted(file for file in shown if not (file.parent / RUN_MARK).exists())
    if not files:
        raise ValueError(f"{folder} has no file that ends in {', '.join(TEXT_SUFFIXES)}")
    return files


def _pieces(files: list[Path], encoding: str) -> Iterator[str]:
    for number, document in enumerate(document for file in files for document in _documents(file, encoding)):
        if number:
            yield DOCUMENT_SEPARATOR
        yield from document


def _documents(path: Path, encoding: str) -> Iterator[Iterable[str]]:
    """Each document of a file, in pieces."""
    if advice := OTHER_FORMATS.get(path.suffix.lower()):
        raise ValueError(f"{path} is not read as a corpus: {advice}")
    if path.suffix.lower() not in RECORD_SUFFIXES:
        yield read_lines(path, encoding)
        return
    for where, record in json_records(path, encoding):
        yield [_text_field(record, where)]


def json_records(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Each record of a file, after the words that name its place. A `.json` is one array, or JSON Lines too."""
    lines = filter(None, map(str.strip, read_lines(path, encoding)))
    is_array = path.suffix.lower() == ".json" and next(lines, "").startswith("[")
    return (_json_array if is_array else _json_lines)(path, encoding)


def _json_array(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    try:
        records = json.loads("".join(read_lines(path, encoding)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    return ((f"{path}, record {number}", record) for number, record in enumerate(records, 1))


def _json_lines(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        where = f"{path}, line {number}"
        try:
            if line.strip():
                yield where, json.loads(line)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(
                f"{where} is not JSON ({error}): give one whole record on each line, or an array of them in a .json"
            ) from None


def _text_field(record: Any, where: str) -> str:
    if isinstance(record, dict) and "text" not in record and record.keys() & KEYS_OF_ANSWERS:
        raise ValueError(
            f"{where} has answers to learn, which are not read as a corpus: they need a pretrained tokenizer, "
            "as --from gives, and data that is all JSON Lines"
        )
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise ValueError(f'{where} needs a "text" field that is a string, but is {reprlib.repr(record)}')
    return str(record["text"]).replace("\r\n", "\n")


def _windows(ids: Array, seq_len: int) -> Array:
    """A view of every run of `seq_len` inputs and the token after them."""
    if len(ids) <= seq_len:
        raise ValueError(f"{len(ids)} tokens are too few for a context of {seq_len}: give more text")
    return np.lib.stride_tricks.sliding_window_view(ids, seq_len + 1)


def _next_tokens(windows: Array) -> Batch:
    return token_batch(windows[:, :-1], windows[:, 1:])


class RandomWindows(InMemoryDataloader):
    """Windows of a corpus, drawn with replacement. As in tt-train, an epoch has one for each starting position."""

    def __init__(self, ids: Array, seq_len: int, batch_size: int, seed: int | None = None) -> None:
        super().__init__(_windows(ids, seq_len), _next_tokens, batch_size, shuffle=True, drop_last=False, seed=seed)

    def _choices(self, epoch: int, start: int) -> Iterator[Array]:
        for number in range(start, len(self)):
            yield np.random.default_rng([self.seed, epoch, number]).integers(len(self.dataset), size=self.batch_size)


class FixedWindows(InMemoryDataloader):
    """Windows that do not overlap, for validation: all of them, or about `max_tokens` worth, evenly spread."""

    def __init__(self, ids: Array, seq_len: int, batch_size: int, max_tokens: int | None = None) -> None:
        windows = _windows(ids, seq_len)
        wanted = max((max_tokens or len(ids)) // seq_len, 1)
        stride = max(seq_len, -(-len(windows) // wanted))
        super().__init__(windows[::stride], _next_tokens, batch_size, drop_last=False)
