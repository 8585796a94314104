"""Choosing a language model's next token."""

import numpy as np

from ttml.device.numerics.dtypes import UINT32, Array
from ttml.device.ops.host import run_on_host
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.spec import make_spec

ONE_ID = make_spec((1, 1, 1, 1), UINT32, ROW_MAJOR)


def _draw(scores: Array, temperature: float, top_k: int, top_p: float, chance: float) -> int:
    ids = np.argpartition(scores, -top_k)[-top_k:] if top_k < len(scores) else np.arange(len(scores))
    weights = np.exp((scores[ids] - scores.max()).astype(np.float64) / temperature)
    total = weights.sum()
    if top_p < 1:
        # Lighter tokens add up to less than 1 - top_p, so none of them is in the nucleus or needs sorting.
        likely = np.flatnonzero(weights >= (1 - top_p) * total / len(weights) / 2)
        order = likely[np.argsort(-weights[likely], kind="stable")]
        order = order[: np.searchsorted(np.cumsum(weights[order]), top_p * total) + 1]
        ids, weights = ids[order], weights[order]
    ends = np.cumsum(weights)
    return int(ids[np.searchsorted(ends, (1 - chance) * ends[-1])])


def _next_token(
    logits: Array, banned: Array, temperature: float, top_k: int, top_p: float, chance: float, out: Array
) -> None:
    scores = logits.astype(np.float32).ravel()
    scores[banned] = -np.inf
    best = scores.argmax()
    if not np.isfinite(scores[best]):
        raise FloatingPointError(f"generate: the model gives a logit of {scores[best]}; its weights are damaged")
    out[...] = _draw(scores, temperature, top_k, top_p, chance) if temperature else best


def next_token(logits: Tensor, banned: Array, temperature: float, top_k: int, top_p: float, chance: float) -> Tensor:
    """An id [1, 1, 1, 1] for one row of `logits`: the likeliest, or at a temperature the one that `chance` falls on.

    `chance` is uniform in [0, 1). The draw is among the `top_k` likeliest ids that are not `banned`, and of those
    among the fewest whose probabilities reach `top_p`.
    """
    return run_on_host(_next_token, (logits, banned, temperature, top_k, top_p, chance), ONE_ID)[0]
