"""The character tokenizer."""

import json
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np

from ttml.device.numerics.dtypes import Array

PADDING, BEGIN, END = "<PAD>", "<BEG>", "<END>"
CHARACTERS_AT_ONCE = 1 << 20  # bounds the memory that encoding a large corpus takes


class CharTokenizer:
    """One id for each character of `text`, in sorted order, after `<PAD>` and before `<BEG>` and `<END>`."""

    FILE_NAME = "characters.json"

    def __init__(self, text: str, add_padding_token: bool = True, add_begin_end_tokens: bool = True) -> None:
        tokens = [PADDING] * add_padding_token + sorted(set(text)) + [BEGIN, END] * add_begin_end_tokens
        self.itos = dict(enumerate(tokens))
        self.stoi = {token: number for number, token in self.itos.items()}
        self.special_ids = [number for number, token in self.itos.items() if len(token) > 1]
        self._id_of_code = np.full(sys.maxunicode + 1, self.vocab_size, np.min_scalar_type(self.vocab_size))
        for token, number in self.stoi.items():
            if len(token) == 1:
                self._id_of_code[ord(token)] = number

    @property
    def vocab_size(self) -> int:
        return len(self.itos)

    def encode(self, text: str) -> list[int]:
        """Accents that the vocabulary lacks on their own are composed with their letters (NFC), as a corpus's are."""
        return list(
            self.encode_array(text if set(text) <= self.stoi.keys() else unicodedata.normalize("NFC", text)).tolist()
        )

    def encode_array(self, text: str) -> Array:
        """`encode` for a whole corpus: an array of the narrowest unsigned type that holds the ids."""
        ids = np.empty(len(text), self._id_of_code.dtype)
        for start in range(0, len(text), CHARACTERS_AT_ONCE):
            piece = slice(start, start + CHARACTERS_AT_ONCE)
            ids[piece] = self._id_of_code[np.frombuffer(text[piece].encode("utf-32-le", "surrogatepass"), "<u4")]
        if ids.size and ids.max() == self.vocab_size:
            unknown = text[int(ids.argmax())]
            raise ValueError(
                f"the character {unknown!r} (U+{ord(unknown):04X}) is not in the vocabulary: "
                "use only characters of the text that the tokenizer was built from"
            )
        return ids

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        skipped = self.special_ids if skip_special_tokens else ()
        try:
            return "".join(self.itos[each] for each in map(int, ids) if each not in skipped)
        except KeyError as error:
            raise IndexError(f"decode: token id {error} is out of range; use 0 to {self.vocab_size - 1}") from None

    def save(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.FILE_NAME).write_text(json.dumps(list(self.stoi)), "utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls.from_tokens(json.loads((Path(folder).expanduser() / cls.FILE_NAME).read_text("utf-8")))

    @classmethod
    def from_tokens(cls, tokens: list[str]) -> Self:
        """The tokenizer whose `stoi` has these keys."""
        return cls("".join(token for token in tokens if len(token) == 1), PADDING in tokens, BEGIN in tokens)
