"""Attention, a block of queries at a time, so that its memory grows linearly with the context.

Queries are [B, H, S, D]; keys and values are [B, G, T, D], and head h uses group h // (H / G).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttml.device.dtypes import BFLOAT16, FLOAT32, DataType
from ttml.device.kernel import COLUMN, ROW, Kernel
from ttml.device.launch import allocate
from ttml.device.ops import reductions
from ttml.device.ops.copies import typecast
from ttml.device.ops.creation import full
from ttml.device.ops.dropout import Dropout
from ttml.device.ops.layer_checks import require_floats, spec_of
from ttml.device.ops.matmul import matmul
from ttml.device.ops.softmax import softmax_backward
from ttml.device.ops.views import broadcast_to, regroup, slice_dim
from ttml.device.settings import planner
from ttml.device.spec import Spec, make_spec
from ttml.device.strides import broadcast_shapes
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block

SHORT_CONTEXT = 128  # up to this many keys, the weights are kept for the backward pass instead of being made again


class Scoring(NamedTuple):
    scale: float | None = None  # by default 1 / sqrt(D)
    lookahead: int | None = None  # query i sees keys up to i + lookahead; None is not causal
    mask: Tensor | None = None  # broadcasts to [B, H, S, T]; zero blocks a key
    additive: bool = False  # the mask is added to the scores instead
    dropout: Dropout | None = None  # of the weights


@Kernel
def _attention_softmax(
    scores: Block, scale: Block, row: Block, column: Block, lookahead: Block, mask: Block, *, additive: bool
) -> Block:
    scores = scores * scale
    if mask is not None:
        scores = scores + mask if additive else np.where(mask != 0, scores, -np.inf)
    if lookahead is not None:
        scores = np.where(column <= row + lookahead, scores, -np.inf)
    # The two floors make a fully masked row zero, and change no other.
    limits = np.finfo(scores.dtype)
    powers = np.exp(scores - np.maximum(scores.max(axis=-1, keepdims=True), limits.min))
    return powers * (1 / np.maximum(powers.sum(axis=-1, keepdims=True), 0.5))


@Kernel
def _attention_softmax_backward(grad: Block, weights: Block, scale: Block) -> Block:
    return softmax_backward.function(grad, weights) * scale


@planner
def _common_dtype(query: Spec, key: Spec, value: Spec, mask: Spec | None) -> DataType:
    require_floats("attention", query=query, key=key, value=value)
    q, k, v = query.shape, key.shape, value.shape
    if not (len(q) == len(k) == len(v) == 4 and (q[0], q[3]) == (k[0], k[3]) and k[:3] == v[:3]):
        raise ValueError(f"attention: shapes {q}, {k} and {v} must be [B,H,S,D], [B,G,T,D] and [B,G,T,E]")
    if not k[1] or q[1] % k[1]:
        raise ValueError(f"attention: {q[1]} query heads do not divide into {k[1]} key groups")
    scores = (*q[:3], k[2])
    if mask and broadcast_shapes("attention's mask", scores, mask.shape) != scores:
        raise ValueError(f"attention: a mask of shape {mask.shape} does not broadcast to the scores' {scores}")
    return FLOAT32 if query.dtype is key.dtype is value.dtype is FLOAT32 else BFLOAT16


def operands(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> list[Tensor]:
    """The three checked and in one dtype, which as for matmul is float32 only if they all are."""
    dtype = _common_dtype(query.spec, key.spec, value.spec, spec_of(mask))
    return [typecast(each, dtype) for each in (query, key, value)]


def _grouped(tensor: Tensor, groups: int) -> Tensor:
    batch, heads, rows, width = tensor.shape
    return regroup(tensor, (batch, groups, heads // groups, rows, width))


def _by_position(like: Tensor, width: int, dtype: DataType) -> Tensor:
    """A new [B, H, S, width] tensor held as [B, S, H, width], so that fusing its heads moves nothing."""
    return allocate(make_spec((*like.shape[:3], width), dtype, order=(0, 2, 1, 3)))


def _rows(tensor: Tensor, start: int, stop: int) -> Tensor:
    return tensor if stop - start == tensor.spec.shape[-2] else slice_dim(tensor, -2, start, stop)


def _blocks(queries: int, keys: int, lookahead: int | None) -> list[tuple[int, int, int]]:
    """Each block's first and last query and the number of keys it can see, longest first."""
    step = 64 if lookahead is not None and keys <= 512 else 128
    spans = [(start, min(start + step, queries)) for start in reversed(range(0, max(queries, 1), step))]
    return [(start, stop, keys if lookahead is None else max(min(stop + lookahead, keys), 0)) for start, stop in spans]


def _scale(q: Tensor, scoring: Scoring) -> float:
    return max(q.shape[-1], 1) ** -0.5 if scoring.scale is None else float(scoring.scale)


def _part(by_score: Tensor, start: int, stop: int, seen: int) -> Tensor:
    return slice_dim(_rows(by_score, start, stop), -1, 0, seen)


def _weights(q: Tensor, k: Tensor, scoring: Scoring, start: int, stop: int, seen: int) -> Tensor:
    scores = matmul(_rows(q, start, stop), _rows(k, 0, seen), transpose_b=True, dtype=FLOAT32)
    mask = scoring.mask
    if mask is not None:
        batch, groups, heads, queries, _ = q.shape
        mask = _grouped(broadcast_to(mask, (batch, groups * heads, queries, k.shape[-2])), groups)
        mask = _part(mask, start, stop, seen)
    lookahead = None if scoring.lookahead is None else scoring.lookahead + start
    return _attention_softmax(
        scores, _scale(q, scoring), ROW, COLUMN, lookahead, mask, additive=scoring.additive, dtype=q.dtype
    )


def _dropped(block: Tensor, scoring: Scoring, start: int, keys: int) -> Tensor:
    if scoring.dropout is None:
        return block
    return scoring.dropout.apply(block, first=start * keys * math.prod(block.shape[:3]))


def attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring, keep: bool) -> tuple[Tensor, list[Tensor]]:
    """The attended values and, if asked to `keep` it, what `attention_backward` takes as `kept`."""
    groups, keys = key.shape[1:3]
    out = _by_position(query, value.shape[-1], query.dtype)
    q, k, v, attended = (_grouped(tensor, groups) for tensor in (query, key, value, out))
    kept = []
    for start, stop, seen in _blocks(query.shape[2], keys, scoring.lookahead):
        weights = _weights(q, k, scoring, start, stop, seen)
        matmul(_dropped(weights, scoring, start, keys), _rows(v, 0, seen), out=_rows(attended, start, stop))
        if keep and keys <= SHORT_CONTEXT:
            kept.append(weights)
    return out, kept


class _KeyGradient:
    """The gradient of the keys or of the values, added up over the blocks of queries and the heads of each group."""

    def __init__(self, like: Tensor, heads: int, blocks: Sequence[tuple[int, int, int]]) -> None:
        batch, groups, keys, width = like.shape
        shape = (batch, groups, heads, keys, width)
        dtype = FLOAT32 if heads != 1 or len(blocks) > 1 else like.dtype  # partial sums must not be rounded
        self.like, self.started = like, blocks[0][2] != keys
        self.total = full(shape, 0, dtype) if self.started else allocate(make_spec(shape, dtype, order=(0, 3, 1, 2, 4)))

    def add(self, by_score: Tensor, by_query: Tensor) -> None:
        part = _rows(self.total, 0, by_score.shape[-1])
        matmul(by_score, by_query, transpose_a=True, bias=part if self.started else None, out=part)
        self.started = True

    def result(self) -> Tensor:
        if self.total.shape[2] != 1:
            return reductions.sum(self.total, 2, dtype=self.like.dtype)
        return typecast(regroup(self.total, self.like.shape), self.like.dtype)


def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scoring: Scoring,
    kept: Sequence[Tensor],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of the queries, keys, values and additive mask, with None for those not `wanted`."""
    groups, keys = key.shape[1:3]
    blocks = _blocks(query.shape[2], keys, scoring.lookahead)
    g, q, k, v = (_grouped(tensor, groups) for tensor in (grad, query, key, value))
    query_grad = _by_position(query, query.shape[-1], query.dtype) if wanted[0] else None
    key_grad = _KeyGradient(key, q.shape[2], blocks) if wanted[1] else None
    value_grad = _KeyGradient(value, q.shape[2], blocks) if wanted[2] else None
    mask_grad = full((*query.shape[:3], keys), 0, FLOAT32) if wanted[3] else None
    for number, (start, stop, seen) in enumerate(blocks):
        weights = kept[number] if kept else _weights(q, k, scoring, start, stop, seen)
        upstream = _rows(g, start, stop)
        if value_grad:
            value_grad.add(_dropped(weights, scoring, start, keys), upstream)
        if not (query_grad or key_grad or mask_grad):
            continue
        weights_grad = matmul(upstream, _rows(v, 0, seen), transpose_b=True, dtype=FLOAT32)
        weights_grad = _dropped(weights_grad, scoring, start, keys)
        scores_grad = _attention_softmax_backward(weights_grad, weights, _scale(q, scoring), dtype=query.dtype)
        if query_grad:
            matmul(scores_grad, _rows(k, 0, seen), out=_rows(_grouped(query_grad, groups), start, stop))
        if key_grad:
            key_grad.add(scores_grad, _rows(q, start, stop))
        if mask_grad:
            softmax_backward(weights_grad, weights, out=_part(_grouped(mask_grad, groups), start, stop, seen))
    return [query_grad, key_grad.result() if key_grad else None, value_grad.result() if value_grad else None, mask_grad]
