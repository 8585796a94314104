"""Attention, a block of queries at a time, so that its memory grows linearly with the context.

Queries are [B, H, S, D]; keys and values are [B, G, T, D], and head h uses group h // (H / G).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttml.device.dtypes import FLOAT32, DataType
from ttml.device.kernel import COLUMN, ROW, Kernel
from ttml.device.launch import allocate
from ttml.device.ops import reductions
from ttml.device.ops.copies import typecast
from ttml.device.ops.creation import full
from ttml.device.ops.matmul import matmul
from ttml.device.ops.softmax import softmax_backward
from ttml.device.ops.views import broadcast_to, regroup, slice_dim
from ttml.device.spec import make_spec
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block

SHORT_CONTEXT = 128  # up to this many keys, the weights are kept for the backward pass instead of being made again


class Scoring(NamedTuple):
    scale: float
    lookahead: int | None = None  # query i sees keys up to i + lookahead; None is not causal
    mask: Tensor | None = None  # broadcasts to [B, H, S, T]; zero blocks a key
    additive: bool = False  # the mask is added to the scores instead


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


def _check(query: Tensor, key: Tensor, value: Tensor) -> None:
    q, k, v = query.shape, key.shape, value.shape
    if not (len(q) == len(k) == len(v) == 4 and (q[0], q[3]) == (k[0], k[3]) and k[:3] == v[:3]):
        raise ValueError(f"attention: shapes {q}, {k} and {v} must be [B,H,S,D], [B,G,T,D] and [B,G,T,E]")
    if not k[1] or q[1] % k[1]:
        raise ValueError(f"attention: {q[1]} query heads do not divide into {k[1]} key groups")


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


def _weights(q: Tensor, k: Tensor, scoring: Scoring, start: int, stop: int, seen: int) -> Tensor:
    scores = matmul(_rows(q, start, stop), _rows(k, 0, seen), transpose_b=True, dtype=FLOAT32)
    mask = scoring.mask
    if mask is not None:
        _, groups, heads, queries, _ = q.shape
        mask = _grouped(broadcast_to(mask, (q.shape[0], groups * heads, queries, k.shape[-2])), groups)
        mask = slice_dim(_rows(mask, start, stop), -1, 0, seen)
    lookahead = None if scoring.lookahead is None else scoring.lookahead + start
    return _attention_softmax(
        scores, scoring.scale, ROW, COLUMN, lookahead, mask, additive=scoring.additive, dtype=q.dtype
    )


def attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> tuple[Tensor, list[Tensor]]:
    """The attended values, and what `attention_backward` takes as `kept`."""
    _check(query, key, value)
    groups, keys = key.shape[1:3]
    out = _by_position(query, value.shape[-1], query.dtype)
    q, k, v, attended = (_grouped(tensor, groups) for tensor in (query, key, value, out))
    kept = []
    for start, stop, seen in _blocks(query.shape[2], keys, scoring.lookahead):
        weights = _weights(q, k, scoring, start, stop, seen)
        matmul(weights, _rows(v, 0, seen), out=_rows(attended, start, stop))
        if keys <= SHORT_CONTEXT:
            kept.append(weights)
    return out, kept


def attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring, kept: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    groups, keys = key.shape[1:3]
    blocks = _blocks(query.shape[2], keys, scoring.lookahead)
    query_grad = _by_position(query, query.shape[-1], query.dtype)
    g, q, k, v, q_grad = (_grouped(tensor, groups) for tensor in (grad, query, key, value, query_grad))
    shared = q.shape[2] != 1
    covered = blocks[0][2] == keys
    dtype = FLOAT32 if shared or len(blocks) > 1 else query.dtype  # partial sums must not be rounded
    shapes = [(*q.shape[:3], *tensor.shape[-2:]) for tensor in (k, v)]
    order = (0, 3, 1, 2, 4)
    totals = [allocate(make_spec(s, dtype, order=order)) if covered else full(s, 0, dtype) for s in shapes]
    for number, (start, stop, seen) in enumerate(blocks):
        weights = kept[number] if kept else _weights(q, k, scoring, start, stop, seen)
        upstream = _rows(g, start, stop)
        weights_grad = matmul(upstream, _rows(v, 0, seen), transpose_b=True, dtype=FLOAT32)
        scores_grad = _attention_softmax_backward(weights_grad, weights, scoring.scale, dtype=query.dtype)
        matmul(scores_grad, _rows(k, 0, seen), out=_rows(q_grad, start, stop))
        for total, left, right in zip(totals, (scores_grad, weights), (_rows(q, start, stop), upstream), strict=True):
            part = _rows(total, 0, seen)
            matmul(left, right, transpose_a=True, bias=part if number else None, out=part)
    key_grad, value_grad = (
        reductions.sum(total, 2, dtype=like.dtype) if shared else typecast(regroup(total, like.shape), like.dtype)
        for total, like in zip(totals, (key, value), strict=True)
    )
    return query_grad, key_grad, value_grad
