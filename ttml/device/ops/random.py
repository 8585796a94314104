"""Random orders and choices, dropout, and drawing tokens. Each takes a seed."""

import functools
import hashlib
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.special import keyed_bits, random_bits
from ttml.device.kernels.tracing import Block
from ttml.device.mesh import PerChip, shards
from ttml.device.numerics.dtypes import FLOAT32, INT32, UINT32, Array
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.ops.layer_checks import require_floats, require_integers, spec_of
from ttml.device.ops.transfer import extremes
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW, Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import broadcast_shapes


def _randperm(seed: int, out: Array) -> None:
    out[...] = np.random.default_rng(seed).permutation(out.size)


def randperm(count: int, seed: int) -> Tensor:
    return run_on_host(_randperm, (seed,), make_spec((count,), INT32))[0]


def _uniform(seed: int, shape: tuple[int, ...]) -> Any:
    """Doubles in [0, 1), from a hash: for a few draws, seeding a generator would take most of the time.

    With no shape it is a Python float.
    """
    digest = hashlib.shake_128(b"%d" % seed).digest(8 * math.prod(shape))
    bits: Any = np.ndarray(shape, "<u8", digest) if shape else int.from_bytes(digest, "little")
    return (bits >> 11) * 2.0**-53


def _multinomial(weights: Array, replacement: bool, seed: int, out: Array) -> None:
    rows, picks = np.array(weights, np.float64, ndmin=2), out.reshape(-1, out.shape[-1])
    for extreme in (bounds := extremes(rows)):
        if not 0 <= extreme < np.inf:
            raise ValueError(f"multinomial: a weight is {extreme}; give finite ones of 0 or more, as softmax does")
    needed = 1 if replacement else picks.shape[1]
    has_zeros = bounds and not bounds[0]
    if (fewest := (rows > 0).sum(1).min() if has_zeros else rows.shape[1]) < needed:
        raise ValueError(f"multinomial: a row has {fewest} positive weights, and these draws need {needed}")
    if needed > 1:  # a race of exponential clocks, each running at its weight
        paces = -rows / np.random.default_rng(seed).standard_exponential(rows.shape)
        winners = np.argpartition(paces, needed - 1, 1)[:, :needed]
        picks[...] = np.take_along_axis(winners, np.take_along_axis(paces, winners, 1).argsort(1), 1)
        return
    totals = rows.cumsum(1)
    if out.size == 1:  # an agent's action or the next token, with fewer calls of NumPy
        out.fill((totals > _uniform(seed, ()) * totals.item(-1)).argmax())
        return
    draws = _uniform(seed, picks.shape) * totals[:, -1:]
    if picks.shape[1] == 1:
        picks[:, 0] = (totals > draws).argmax(1)
    else:
        for row, ends, drawn in zip(picks, totals, draws, strict=True):
            row[...] = ends.searchsorted(drawn, "right")


def multinomial(weights: Tensor, count: int, replacement: bool, seed: int) -> Tensor:
    if len(shape := weights.spec.shape) not in (1, 2) or count < 1:
        raise ValueError(f"multinomial: takes rank 1 or 2 and 1 or more samples, not shape {shape} and {count}")
    spec = make_spec((*shape[:-1], count), INT32)
    return run_on_host(_multinomial, (weights, replacement, shards.seed_for(weights, seed)), spec)[0]


def _gamma(concentration: Array, seed: int, out: Array) -> None:
    if not (lowest := min(extremes(concentration), default=1)) > 0:
        raise ValueError(f"standard_gamma: a concentration is {lowest}; give positive ones")
    drawn = np.random.default_rng(seed).standard_gamma(concentration)
    np.maximum(drawn, np.finfo(np.float32).tiny, out=out)  # so that it has a logarithm


def _poisson(rate: Array, seed: int, out: Array) -> None:
    for extreme in extremes(rate):
        if not 0 <= extreme < 1e18:
            raise ValueError(f"poisson: a rate is {extreme}; give ones from 0 to 1e18")
    out[...] = np.random.default_rng(seed).poisson(rate)


def _drawn_for_each(op: str, draw: Callable[..., None], parameter: Tensor, seed: int) -> Tensor:
    """On the host, since a rejection sampler loops until it is done."""
    require_floats(op, input=parameter.spec)
    operands = typecast(parameter, FLOAT32), shards.seed_for(parameter, seed)
    return typecast(run_on_host(draw, operands, make_spec(parameter.shape, FLOAT32))[0], parameter.dtype)


standard_gamma = functools.partial(_drawn_for_each, "standard_gamma", _gamma)
poisson = functools.partial(_drawn_for_each, "poisson", _poisson)


def _kept(x: Block, bits: Block, threshold: Block, scale: Block) -> Block:
    return np.where(bits >> 1 >= threshold, x * scale, 0)


@Kernel
def _dropout(x: Block, element: Block, seed: Block, threshold: Block, scale: Block) -> Block:
    return _kept(x, random_bits(element, seed), threshold, scale)


@Kernel
def _dropout_by_matrix(
    x: Block, seed: Block, row: Block, column: Block, top: Block, width: Block, *odds: Block
) -> Block:
    element = ((row + top) * width + column).astype(np.uint32)
    return _kept(x, keyed_bits(element, seed, seed), *odds)


_seeds = Kernel(random_bits)


class Dropout(NamedTuple):
    """The mask follows from the seed, so the backward pass makes it again instead of storing it."""

    probability: float
    seed: int

    def _odds(self) -> tuple[int, float]:
        return round(self.probability * 2**31), 1 / (1 - self.probability) if self.probability < 1 else 0.0

    def apply(self, tensor: Tensor) -> Tensor:
        return _dropout.launch((tensor, ELEMENT, self.seed, *self._odds()), {})[0]

    def seeds(self, batch: Sequence[int]) -> Tensor:
        """One for each of a batch of matrices."""
        return _seeds(ELEMENT, self.seed, shape=(*batch, 1, 1), dtype=UINT32)

    def apply_by_matrix(self, block: Tensor, seeds: Tensor, top: int, width: int) -> Tensor:
        """To a block of those matrices, from row `top`. Their masks are the same however they are cut up."""
        return _dropout_by_matrix(block, seeds, ROW, COLUMN, top, width, *self._odds(), dtype=block.dtype)


@Kernel
def _sample(logits: Block, mask: Block, temperature: Block, seed: Block, element: Block, column: Block) -> Block:
    """The largest logit after Gumbel noise is added is a draw from their softmax."""
    scores = logits
    if temperature is not None:
        uniform = ((random_bits(element, seed) >> 9) + 0.5) * 2.0**-23  # never 0 or 1
        scores = scores - temperature * np.log(-np.log(uniform))
    if mask is not None:  # scaled with the noise, so that no temperature lets padding through
        scores = scores - (mask if temperature is None else mask * np.maximum(temperature, 1))
    beaten = scores < scores.max(axis=-1, keepdims=True)
    return np.where(beaten, logits.shape[-1] - 1, column).min(axis=-1, keepdims=True)


@planner
def _plan_sample(logits: Spec, mask: Spec | None) -> Spec:
    require_floats("sample", logits=logits)
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"sample: logits of shape {logits.shape} have no token to choose along their last axis")
    if mask and broadcast_shapes("sample's mask", logits.shape, mask.shape) != logits.shape:
        raise ValueError(f"sample: a mask of shape {mask.shape} does not broadcast to the logits' {logits.shape}")
    return make_spec((*logits.shape[:-1], 1), UINT32, ROW_MAJOR)


def _seed(logits: Tensor, seed: int, seed_axes: Sequence[int]) -> int:
    def on_chip(position: int) -> int:
        """Callers count their seeds 0, 1, 2, ...; a generator makes unrelated streams of them."""
        return random.Random(int(seed) % 2**64 + (position << 64)).getrandbits(63)

    if current_device.mesh is None:
        return on_chip(0)
    axes = {each for axis in seed_axes for each in current_device.mesh.axes(axis)} | set(
        shards.differing_axes([logits])
    )
    return PerChip(sorted(axes), on_chip) if axes else on_chip(0)


def sample(logits: Tensor, temperature: float, seed: int, mask: Tensor | None, seed_axes: Sequence[int]) -> Tensor:
    if not 0 <= temperature < np.inf:
        raise ValueError(f"sample: temperature is {temperature}; it must be finite, and zero (greedy) or more")
    out = allocate(_plan_sample(logits.spec, spec_of(mask)))
    return _sample(logits, mask, float(temperature) or None, _seed(logits, seed, seed_axes), ELEMENT, COLUMN, out=out)


def _rows_at(logits: Array, positions: Array, out: Array) -> None:
    check_range("sample", "position", positions, logits.shape[2])
    out[...] = np.take_along_axis(logits, positions.reshape(-1, 1, 1, 1), axis=2)


def rows_at(logits: Tensor, positions: Tensor) -> Tensor:
    """One row of `logits` [B, 1, S, V] for each sequence, as [B, 1, 1, V]."""
    require_integers("sample", "positions", positions.spec)
    shape = logits.shape
    if len(shape) != 4 or positions.spec.size != shape[0]:
        raise ValueError(f"sample: logits {shape} and positions {positions.shape} must be [B, 1, S, V] and B values")
    return run_on_host(_rows_at, (logits, positions), make_spec((*shape[:2], 1, shape[3]), logits.dtype))[0]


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
