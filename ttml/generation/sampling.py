"""Drawing token ids from a model."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np

from ttml import device
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.random import next_token
from ttml.device.ops.views import slice_dim
from ttml.generation.decoder import BatchDecoder, Decoder
from ttml.models.transformer import BaseTransformer
from ttml.modules import ModuleBase
from ttml.modules.lora import without_lora

TOKENS, TEMPERATURE = 200, 0.8
ROWS_AT_ONCE = 16  # bounds the cache of a long list of prompts

Choose = Callable[[device.Tensor], device.Tensor]


def transformer_of(model: ModuleBase) -> BaseTransformer:
    inner = without_lora(model)
    if not isinstance(inner, BaseTransformer):
        raise ValueError(
            f"generate: a {type(inner).__name__} is not a language model; give a transformer, such as Llama"
        )
    return inner


def _check(tokens: int, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
    for name, value, least in (("tokens", tokens, 0), ("top_k", top_k, 1), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and value >= least):
            raise ValueError(f"generate: {name} is {value!r}; give a whole number of {least} or more")
    if not 0 <= temperature < math.inf:
        raise ValueError(
            f"generate: temperature is {temperature}; give 0 for the likeliest token, or a positive number"
        )
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"generate: top_p is {top_p}; give a probability above 0 and at most 1")


def _continuation(model: BaseTransformer, prompt: Sequence[int], choose: Choose) -> Iterator[int]:
    recent = deque(prompt, model.context_length)
    decoder = Decoder(model, list(recent))
    while True:
        token = choose(decoder.logits)
        recent.append(token.item())
        yield recent[-1]
        if decoder.is_full:
            # Cached keys belong to their positions and cannot slide. Starting again from half keeps the cost flat.
            decoder = Decoder(model, list(recent)[model.context_length // 2 :])
        else:
            decoder.feed(token)


def generate_ids(
    model: ModuleBase,
    prompt: Sequence[int],
    tokens: int = TOKENS,
    temperature: float = TEMPERATURE,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    banned: Collection[int] = (),
) -> Iterator[int]:
    """Yield the `tokens` ids that follow `prompt`, none of them `banned`. A temperature of 0 takes the likeliest.

    Dropout is off while the model runs. Its mode, and every random generator, are left as they were.
    """
    transformer = transformer_of(model)
    _check(tokens, temperature, top_k, top_p, seed)
    _check_prompt(transformer, prompt)
    choose = _chooser(transformer, temperature, top_k, top_p, seed, banned)
    return itertools.islice(_continuation(transformer, prompt, choose), tokens)


def generate_ids_batch(
    model: ModuleBase,
    prompts: Sequence[Sequence[int]],
    tokens: int = TOKENS,
    temperature: float = TEMPERATURE,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    banned: Collection[int] = (),
    ends: Collection[int] = (),
) -> list[list[int]]:
    """For each prompt, what `generate_ids` gives it alone, up to the first of `ends`.

    A float32 model takes several prompts in each step. A bfloat16 one takes them in turn: a batch adds up its
    products in another order, and bfloat16's rounding would make that enough to change a token.
    """
    transformer = transformer_of(model)
    _check(tokens, temperature, top_k, top_p, seed)
    for prompt in prompts:
        _check_prompt(transformer, prompt)
    rows = [_Row(list(each), _chooser(transformer, temperature, top_k, top_p, seed, banned)) for each in prompts]
    if transformer.fc.weight.tensor.dtype is FLOAT32:
        alike = sorted(rows, key=lambda row: len(row.prompt))
        for start in range(0, len(alike), ROWS_AT_ONCE):
            _continue_together(transformer, alike[start : start + ROWS_AT_ONCE], tokens, ends)
    for row in (row for row in rows if not row.has_ended):
        rest = itertools.islice(_continuation(transformer, row.prompt + row.made, row.choose), tokens - len(row.made))
        row.made += itertools.takewhile(lambda each: each not in ends, rest)
    return [row.made for row in rows]


@dataclass
class _Row:
    prompt: list[int]
    choose: Choose
    made: list[int] = field(default_factory=list)
    has_ended: bool = False


def _continue_together(model: BaseTransformer, rows: Sequence[_Row], tokens: int, ends: Collection[int]) -> None:
    """Add to the rows for as long as the longest fits the context, and two of them go on."""
    decoder = None
    for _ in range(min(tokens, model.context_length - max(len(row.prompt) for row in rows))):
        if sum(not row.has_ended for row in rows) < 2:
            return
        if decoder is None:
            decoder = BatchDecoder(model, [row.prompt for row in rows])
        else:
            decoder.feed([row.made[-1:] or [0] for row in rows])
        for number, row in enumerate(rows):
            if not row.has_ended:
                token = row.choose(slice_dim(decoder.logits, 0, number, number + 1)).item()
                row.has_ended = token in ends
                row.made += [] if row.has_ended else [token]


def _check_prompt(model: BaseTransformer, prompt: Sequence[int]) -> None:
    if not len(prompt):
        raise ValueError("generate: the prompt is empty; give at least one token")
    vocabulary = model.config.vocab_size
    if strays := [each for each in prompt if not 0 <= each < vocabulary]:
        raise IndexError(f"generate: token id {strays[0]} is out of range; use 0 to {vocabulary - 1}")


def _chooser(
    model: BaseTransformer,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    seed: int | None,
    banned: Collection[int],
) -> Choose:
    vocabulary, rng = model.config.vocab_size, np.random.default_rng(seed)
    refused = np.array([each for each in set(banned) if 0 <= each < vocabulary], np.intp)
    if len(refused) == vocabulary:
        raise ValueError(f"generate: all {vocabulary} ids are banned")

    def choose(logits: device.Tensor) -> device.Tensor:
        unpadded = slice_dim(logits, -1, 0, vocabulary)
        return next_token(unpadded, refused, temperature, top_k or vocabulary, top_p or 1.0, rng.random())

    return choose
