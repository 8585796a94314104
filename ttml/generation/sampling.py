"""Drawing token ids from a model."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Integral

import numpy as np

from ttml import device
from ttml.device.ops.random import next_token
from ttml.device.ops.views import slice_dim
from ttml.generation.decoder import Decoder
from ttml.models.transformer import BaseTransformer
from ttml.modules import LoraModel, ModuleBase

TOKENS, TEMPERATURE = 200, 0.8


def transformer_of(model: ModuleBase) -> BaseTransformer:
    inner = model.model if isinstance(model, LoraModel) else model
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


def _continuation(
    model: BaseTransformer, prompt: Sequence[int], choose: Callable[[device.Tensor], device.Tensor]
) -> Iterator[int]:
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
    if not len(prompt):
        raise ValueError("generate: the prompt is empty; give at least one token")
    vocabulary, rng = transformer.config.vocab_size, np.random.default_rng(seed)
    if strays := [each for each in prompt if not 0 <= each < vocabulary]:
        raise IndexError(f"generate: token id {strays[0]} is out of range; use 0 to {vocabulary - 1}")
    refused = np.array([each for each in set(banned) if 0 <= each < vocabulary], np.intp)
    if len(refused) == vocabulary:
        raise ValueError(f"generate: all {vocabulary} ids are banned")

    def choose(logits: device.Tensor) -> device.Tensor:
        unpadded = slice_dim(logits, -1, 0, vocabulary)
        return next_token(unpadded, refused, temperature, top_k or vocabulary, top_p or 1.0, rng.random())

    return itertools.islice(_continuation(transformer, prompt, choose), tokens)
