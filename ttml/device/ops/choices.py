"""Random orders and weighted choices, from a seed."""

import numpy as np

from ttml.device.mesh import shards
from ttml.device.numerics.dtypes import INT32, Array
from ttml.device.ops.host import run_on_host
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec


def _randperm(seed: int, out: Array) -> None:
    out[...] = np.random.default_rng(seed).permutation(out.size)


def randperm(count: int, seed: int) -> Tensor:
    return run_on_host(_randperm, (seed,), make_spec((count,), INT32))[0]


def _multinomial(weights: Array, replacement: bool, seed: int, out: Array) -> None:
    rows, picks = np.atleast_2d(weights.astype(np.float64)), np.atleast_2d(out)
    if not (valid := (rows >= 0) & (rows < np.inf)).all():
        raise ValueError(f"multinomial: a weight is {rows[~valid][0]}; give finite ones of 0 or more, as softmax does")
    needed, fewest = 1 if replacement else picks.shape[1], np.count_nonzero(rows, 1).min(initial=rows.shape[1])
    if fewest < needed:
        raise ValueError(f"multinomial: a row has {fewest} positive weights, and these draws need {needed}")
    generator = np.random.default_rng(seed)
    if replacement or needed == 1:
        for totals, draws, row in zip(rows.cumsum(1), generator.random(picks.shape), picks, strict=True):
            row[...] = np.searchsorted(totals, draws * totals[-1], "right")
    else:  # a race of exponential clocks, each running at its weight
        picks[...] = np.argsort(-rows / generator.standard_exponential(rows.shape), 1)[:, :needed]


def multinomial(weights: Tensor, count: int, replacement: bool, seed: int) -> Tensor:
    if len(weights.shape) not in (1, 2) or count < 1:
        raise ValueError(f"multinomial: takes rank 1 or 2 and 1 or more samples, not shape {weights.shape} and {count}")
    spec = make_spec((*weights.shape[:-1], count), INT32)
    return run_on_host(_multinomial, (weights, replacement, shards.seed_for(weights, seed)), spec)[0]
