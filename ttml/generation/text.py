"""From a prompt to a stream of text."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Protocol

from ttml.generation.sampling import TEMPERATURE, TOKENS, generate_ids, transformer_of
from ttml.modules import ModuleBase

UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer(Protocol):
    """It may also have `special_ids`, which are never drawn, and `end_ids`, which end the text."""

    @property
    def vocab_size(self) -> int: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...


def _pieces(tokenizer: Tokenizer, shown: list[int], ids: Iterable[int]) -> Iterator[str]:
    """Tokens are decoded after those before them, which decide a leading space, and held back inside a character."""
    waiting: list[int] = []

    def new_text() -> str:
        return tokenizer.decode(shown + waiting)[len(tokenizer.decode(shown)) :]

    for each in ids:
        waiting.append(each)
        if (text := new_text()) and not text.endswith(UNFINISHED):
            yield text
            shown, waiting = waiting, []
    if text := new_text():
        yield text


def generate(
    model: ModuleBase,
    tokenizer: Tokenizer,
    prompt: str,
    tokens: int = TOKENS,
    temperature: float = TEMPERATURE,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
) -> Iterator[str]:
    """Yield the text that follows `prompt`, as it is made: `tokens` tokens, or fewer if the model ends it."""
    prompt_ids = tokenizer.encode(prompt)
    padding = range(tokenizer.vocab_size, transformer_of(model).config.vocab_size)
    banned, ends = [*getattr(tokenizer, "special_ids", ()), *padding], getattr(tokenizer, "end_ids", ())
    ids = generate_ids(model, prompt_ids, tokens, temperature, top_k=top_k, top_p=top_p, seed=seed, banned=banned)
    return _pieces(tokenizer, prompt_ids, itertools.takewhile(lambda each: each not in ends, ids))
