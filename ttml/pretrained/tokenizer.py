"""A pretrained model's tokenizer."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ttml.device.numerics.dtypes import Array
from ttml.pretrained.files import CONFIG, import_extra, locate, parse_json, read_json

TOKENIZER, GENERATION = "tokenizer.json", "generation_config.json"
FILES = (TOKENIZER, GENERATION, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
ROLES = ("bos_token_id", "eos_token_id", "pad_token_id")
CHARACTERS_AT_ONCE = 1 << 16  # the library takes about a hundred times the size of what it encodes
END_OF_WORD = re.compile(r"\w(?= \w)")


class PretrainedTokenizer:
    """Reads a folder's `tokenizer.json`, and carries the files beside it along to wherever it is saved."""

    FILE_NAME = TOKENIZER

    def __init__(self, folder: Path) -> None:
        self._files = {name: (folder / name).read_bytes() for name in FILES if (folder / name).is_file()}
        if TOKENIZER not in self._files:
            raise FileNotFoundError(
                f"{folder} has no {TOKENIZER}: write one with a transformers tokenizer's save_pretrained"
            )
        library = import_extra("tokenizers")
        try:
            self._tokenizer = library.Tokenizer.from_str(self._files[TOKENIZER].decode("utf-8-sig"))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"{folder / TOKENIZER} is not a tokenizer: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.vocab_size: int = self._tokenizer.get_vocab_size()

        settings = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
        generation = parse_json(self._files.get(GENERATION, b"{}"), folder / GENERATION)
        self.roles = {key: generation.get(key, settings.get(key)) for key in ROLES}
        self._files[GENERATION] = json.dumps(generation | self.roles, indent=2).encode()  # config.json is not saved

    @property
    def end_ids(self) -> list[int]:
        """The tokens with which the model ends a text."""
        ids = self.roles["eos_token_id"]
        return [ids] if isinstance(ids, int) else list(ids or ())

    def encode(self, text: str) -> list[int]:
        """As `transformers` encodes: with a begin token, if the model has the habit."""
        return self._encode(text, add_special_tokens=True)

    def encode_array(self, text: str) -> Array:
        """`encode` for a whole corpus, which it cuts between words into pieces."""
        dtype = np.min_scalar_type(self.vocab_size)
        return np.concatenate([np.array(self._encode(piece, not n), dtype) for n, piece in enumerate(_pieces(text))])

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        text.encode()  # refuses, naming it, a stray byte of a command line; the library would raise a bare TypeError
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Iterable[int]) -> str:
        ids = [int(each) for each in ids]
        for each in ids:
            if not 0 <= each < self.vocab_size:
                raise IndexError(f"decode: token id {each} is out of range; use 0 to {self.vocab_size - 1}")
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def save(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in self._files.items():
            (Path(folder) / name).write_bytes(content)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > 2 * CHARACTERS_AT_ONCE:
        latest = start + 2 * CHARACTERS_AT_ONCE
        cut = END_OF_WORD.search(text, start + CHARACTERS_AT_ONCE, latest)
        stop = cut.end() if cut else latest
        yield text[start:stop]
        start = stop
    yield text[start:]


def load_tokenizer(model: str | Path) -> PretrainedTokenizer:
    """The tokenizer of a Hugging Face model, given by its name or its folder."""
    return PretrainedTokenizer(locate(model, (CONFIG, *FILES)))
