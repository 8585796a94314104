"""From a prompt to a stream of text."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from ttml.generation.sampling import TEMPERATURE, TOKENS, generate_ids, generate_ids_batch, transformer_of
from ttml.modules import ModuleBase

UNFINISHED = "\N{REPLACEMENT CHARACTER}"

Prompt = str | Sequence[Mapping[str, Any]]
"""Text to continue, or a conversation to answer: a list of `{"role": ..., "content": ...}`."""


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


def _encoded(tokenizer: Any, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        return list(tokenizer.encode(prompt))
    if not all(isinstance(message, Mapping) for message in prompt):
        raise TypeError("generate: a prompt is a string or a list of messages; give several to generate_batch")
    if not hasattr(tokenizer, "apply_chat_template"):
        raise ValueError("the model has no chat template, since its tokenizer is not a pretrained one: give plain text")
    text = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)
    return list(tokenizer.encode(text, add_special_tokens=False))


def _banned(model: ModuleBase, tokenizer: Tokenizer) -> list[int]:
    padding = range(tokenizer.vocab_size, transformer_of(model).config.vocab_size)
    return [*getattr(tokenizer, "special_ids", ()), *padding]


def generate(
    model: ModuleBase,
    tokenizer: Tokenizer,
    prompt: Prompt,
    tokens: int = TOKENS,
    temperature: float = TEMPERATURE,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
) -> Iterator[str]:
    """Yield the text that follows `prompt`, as it is made: `tokens` tokens, or fewer if the model ends it."""
    prompt_ids, banned, ends = _encoded(tokenizer, prompt), _banned(model, tokenizer), getattr(tokenizer, "end_ids", ())
    ids = generate_ids(model, prompt_ids, tokens, temperature, top_k=top_k, top_p=top_p, seed=seed, banned=banned)
    return _pieces(tokenizer, prompt_ids, itertools.takewhile(lambda each: each not in ends, ids))


def generate_batch(
    model: ModuleBase, tokenizer: Tokenizer, prompts: Sequence[Prompt], *args: Any, **options: Any
) -> list[str]:
    """The whole text that `generate`, with the same options, gives for each of `prompts`."""
    if isinstance(prompts, str):
        raise TypeError("generate_batch: give a list of prompts, or this one to generate")
    encoded, ends = [_encoded(tokenizer, each) for each in prompts], getattr(tokenizer, "end_ids", ())
    made = generate_ids_batch(model, encoded, *args, banned=_banned(model, tokenizer), ends=ends, **options)
    return ["".join(_pieces(tokenizer, *pair)) for pair in zip(encoded, made, strict=True)]
