"""Scaled dot-product attention.

It takes a block of queries at a time, so that its memory grows linearly with the context. Queries are
[B, H, S, D]; keys and values are [B, G, T, D], and head h uses group h // (H / G).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.card.program import Attention, whole_tiles
from ttml.device.kernels.forms import Form
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, DataType
from ttml.device.numerics.hardware import Arch, tt_train
from ttml.device.ops import reductions
from ttml.device.ops.copies import copy_into, typecast
from ttml.device.ops.creation import empty, full
from ttml.device.ops.layer_checks import require_floats, spec_of
from ttml.device.ops.linalg import matmul
from ttml.device.ops.random import Dropout
from ttml.device.ops.reductions import softmax_backward
from ttml.device.ops.views import broadcast_to, slice_dim, view_reshape
from ttml.device.runtime import on_card
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import COLUMN, ROW, Kernel
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import broadcast_shapes

SHORT_CONTEXT = 128  # up to this many keys, the weights are kept for the backward pass instead of being made again

Span = tuple[int, int, int]
"""A block's first and last query, and the number of keys that it can see."""


class AttentionOptions(NamedTuple):
    scale: float | None = None  # by default 1 / sqrt(D)
    causal_offset: int | None = None  # query i sees keys up to i + causal_offset; None is not causal
    mask: Tensor | None = None  # broadcasts to [B, H, S, T]; zero blocks a key
    additive: bool = False  # the mask is added to the scores instead
    dropout: Dropout | None = None  # of the weights
    composite: bool = False  # tt-train's composite form, which lacks the fused one's limits


@dataclass
class Saved:
    """What the forward pass leaves for the backward pass."""

    weights: list[Tensor]  # on the host, for each block of a short context
    on_card: Sequence[Tensor] = ()  # the result and each row's log-sum-exp


def _masked_softmax(
    scores: Block, row: Block, column: Block, causal_offset: Block, mask: Block, *, additive: bool, exp: Any
) -> Block:
    if mask is not None:
        scores = scores + mask if additive else np.where(mask != 0, scores, -np.inf)
    if causal_offset is not None:
        scores = np.where(column <= row + causal_offset, scores, -np.inf)
    # The two floors make a fully masked row zero, and change no other.
    limits = np.finfo(scores.dtype)
    powers = exp(scores - np.maximum(scores.max(axis=-1, keepdims=True), limits.min))
    return powers * (1 / np.maximum(powers.sum(axis=-1, keepdims=True), 0.5))


def _softmax(scores: Block, scale: Block, *masking: Block, additive: bool) -> Block:
    return _masked_softmax(scores * scale, *masking, additive=additive, exp=np.exp)


def _card_softmax(scores: Block, scale: Block, *masking: Block, additive: bool, arch: Arch) -> Block:
    scores, exp = tt_train.attention_scores(scores, scale, arch=arch), partial(tt_train.attention_exp, arch=arch)
    return _masked_softmax(scores, *masking, additive=additive, exp=exp)


_attention_softmax = Kernel(_softmax, "attention_softmax", hardware=Form(_card_softmax, any_dtype=True))


@planner
def _weights_dtype(dtype: DataType) -> DataType:
    """The card keeps the weights and their gradient in float32. The host saves time by rounding them."""
    return FLOAT32 if settings.current().numerics == "hardware" else dtype


@Kernel
def _attention_softmax_backward(grad: Block, weights: Block, scale: Block) -> Block:
    return softmax_backward.function(grad, weights) * scale


def _group_size(heads: int, groups: int) -> int:
    return heads // groups if groups else 1


@planner
def _common_dtype(query: Spec, key: Spec, value: Spec, mask: Spec | None) -> DataType:
    require_floats("attention", query=query, key=key, value=value)
    q, k, v = query.shape, key.shape, value.shape
    if not (len(q) == len(k) == len(v) == 4 and (q[0], q[3]) == (k[0], k[3]) and k[:3] == v[:3]):
        raise ValueError(f"attention: shapes {q}, {k} and {v} must be [B,H,S,D], [B,G,T,D] and [B,G,T,E]")
    if k[1] * _group_size(q[1], k[1]) != q[1]:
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
    return view_reshape(tensor, (batch, groups, _group_size(heads, groups), rows, width))


def _by_position(like: Tensor, width: int, dtype: DataType) -> Tensor:
    """A new [B, H, S, width] tensor held as [B, S, H, width], so that fusing its heads moves nothing."""
    return on_card.new_result(make_spec((*like.shape[:3], width), dtype, order=(0, 2, 1, 3)))


def _rows(tensor: Tensor, start: int, stop: int) -> Tensor:
    return tensor if stop - start == tensor.spec.shape[-2] else slice_dim(tensor, -2, start, stop)


def _queries_in_block(heads: int, keys: int, is_causal: bool) -> int:
    """NumPy's threads gain only on large launches."""
    if keys >= 1024 and heads * keys <= 16384:
        return 128 if settings.current().engine == "numpy" and settings.current().numerics != "hardware" else 64
    return 128 if not is_causal and keys <= 512 else 64


def _blocks(q: Tensor, keys: int, causal_offset: int | None) -> list[Span]:
    """Longest first."""
    *heads, queries, _ = q.shape
    step = _queries_in_block(math.prod(heads), keys, causal_offset is not None)
    spans = [(start, min(start + step, queries)) for start in reversed(range(0, max(queries, 1), step))]
    return [
        (start, stop, keys if causal_offset is None else max(min(stop + causal_offset, keys), 0))
        for start, stop in spans
    ]


def _scale(q: Tensor, options: AttentionOptions) -> float:
    return max(q.shape[-1], 1) ** -0.5 if options.scale is None else float(options.scale)


def _part(by_score: Tensor, start: int, stop: int, seen: int) -> Tensor:
    return slice_dim(_rows(by_score, start, stop), -1, 0, seen)


def _weights(
    q: Tensor, k: Tensor, mask: Tensor | None, options: AttentionOptions, span: Span, out: Tensor | None
) -> Tensor:
    start, stop, seen = span
    scores = matmul(_rows(q, start, stop), _rows(k, 0, seen), transpose_b=True, dtype=FLOAT32)
    causal_offset = None if options.causal_offset is None else options.causal_offset + start
    operands = scores, _scale(q, options), ROW, COLUMN, causal_offset, mask and _part(mask, *span)
    result = {"out": out} if out else {"dtype": _weights_dtype(q.dtype)}
    return _attention_softmax(*operands, additive=options.additive, **result)


def _dropped(block: Tensor, options: AttentionOptions, seeds: Tensor | None, start: int, keys: int) -> Tensor:
    return options.dropout.apply_by_matrix(block, seeds, start, keys) if options.dropout and seeds else block


def softmax_launch(query: Tensor, options: AttentionOptions) -> tuple[Kernel, tuple[Any, ...], dict[str, Any]]:
    """The kernel that makes weights of all the scores, its operands between those and the mask, and its keywords."""
    return (
        _attention_softmax,
        (_scale(query, options), ROW, COLUMN, options.causal_offset),
        {"additive": options.additive},
    )


def dropout_factors(weights: Tensor, options: AttentionOptions) -> Tensor:
    """What the blocks' dropout multiplies each of all the `weights` by."""
    seeds = options.dropout and options.dropout.seeds(weights.shape[:-2])
    return _dropped(full(weights.shape, 1, FLOAT32), options, seeds, 0, weights.shape[-1])


def _by_group(
    function: Callable[..., None], options: AttentionOptions, tensors: Sequence[Any], kept: Sequence[Tensor]
) -> None:
    """Run `function(options, mask, seeds, *tensors, *kept)`, with each tensor's heads split into groups."""
    query, key = tensors[:2]
    mask = options.mask and broadcast_to(options.mask, (*query.shape[:3], key.shape[2]))
    seeds = options.dropout and options.dropout.seeds(query.shape[:2])
    grouped = [each and _grouped(each, key.spec.shape[1]) for each in (mask, seeds, *tensors)]
    # What changes from call to call is in the tensors, so that one plan serves them all.
    constant = options._replace(mask=None, dropout=options.dropout and options.dropout._replace(seed=0))
    map_over_batch(function, (constant,), (1, 1), (*grouped, *kept))


def _attend(
    options: AttentionOptions,
    mask: Tensor | None,
    seeds: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    *kept: Tensor,
) -> None:
    keys = k.shape[-2]
    for number, span in enumerate(_blocks(q, keys, options.causal_offset)):
        weights, (start, stop, seen) = _weights(q, k, mask, options, span, kept[number] if kept else None), span
        matmul(_dropped(weights, options, seeds, start, keys), _rows(v, 0, seen), out=_rows(out, start, stop))


def _row_statistics(query: Tensor) -> Tensor:
    return on_card.temporary((*query.shape[:3], TILE_SIDE), FLOAT32)


def _over_scores(sweep: Any, query: Tensor, key: Tensor, options: AttentionOptions) -> dict[str, Any]:
    """The details of a program that makes every tile of scores, and deals rows of queries or keys over the cores."""
    (batch, heads, queries, size), rows = query.shape, (key if sweep == "keys" else query).shape
    down, across, width = (ceil_div(each, TILE_SIDE) for each in (queries, key.shape[2], size))
    ahead = None if options.causal_offset is None or options.mask else ceil_div(options.causal_offset, TILE_SIDE)
    work = Attention(sweep, batch * heads, down, across, width, ahead, bool(options.mask))
    units = math.prod(rows[:2]) * ceil_div(rows[2], TILE_SIDE)
    return {"extent": rows, "float32_dst": True, "units": units, "work": work, "basis": "measured"}


def _attention_on_card(
    result: Any, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions, keep: bool
) -> None:
    (out, saved), mask = result, options.mask
    log_sum_exp = _row_statistics(query) if keep else None
    limits = whole_tiles("head size", query.shape[3])
    if mask and math.prod(mask.shape[:-2]) != 1:
        limits += (
            f"the mask must be [1, 1, S, S], not {list(mask.shape)}; the composite form takes one for each example",
        )
    details = _over_scores("forward", query, key, options)
    details["limits"] = () if options.composite else limits
    on_card.run("attention", [query, key, value, mask], [out, log_sum_exp], **details)
    saved.on_card = (on_card.keep(out), log_sum_exp) if log_sum_exp else ()


@on_card.declared_by(_attention_on_card)
def attention(query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions, keep: bool) -> tuple[Tensor, Saved]:
    """The attended values, and what `attention_backward` needs if it is to `keep` that."""
    (batch, heads, _, _), (_, groups, keys, _) = query.shape, key.shape
    out = _by_position(query, value.shape[-1], query.dtype)
    blocks = _blocks(query, keys, options.causal_offset) if keep and keys <= SHORT_CONTEXT else []
    by_head = batch, groups, _group_size(heads, groups)
    kept = [empty((*by_head, stop - start, seen), _weights_dtype(query.dtype)) for start, stop, seen in blocks]
    _by_group(_attend, options, (query, key, value, out), kept)
    return out, Saved(kept)


class _KeyGradient:
    """Fills `out`, the gradient of the keys or the values, with a sum over blocks of queries and a group's heads."""

    def __init__(self, out: Tensor, heads: int, blocks: Sequence[Span]) -> None:
        shape = (*out.shape[:2], heads, *out.shape[3:])
        self.out, self.started = out, blocks[0][2] != shape[3]
        if self.started:
            self.total = full(shape, 0, FLOAT32)
        else:  # partial sums must not be rounded
            self.total = empty(shape, FLOAT32) if heads != 1 or len(blocks) > 1 else out

    def add(self, by_score: Tensor, by_query: Tensor) -> None:
        part = _rows(self.total, 0, by_score.shape[-1])
        matmul(by_score, by_query, transpose_a=True, bias=part if self.started else None, out=part)
        self.started = True

    def finish(self) -> None:
        if self.total is not self.out:
            several = self.total.shape[2] != 1
            copy_into(self.out, reductions.sum(self.total, 2, True) if several else self.total, "typecast")


def _attend_backward(
    options: AttentionOptions,
    mask: Tensor | None,
    seeds: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    *rest: Any,
) -> None:
    query_grad, into_key, into_value, mask_grad, *kept = rest
    keys = k.shape[-2]
    blocks = _blocks(q, keys, options.causal_offset)
    key_grad, value_grad = (each and _KeyGradient(each, q.shape[2], blocks) for each in (into_key, into_value))

    def add_block(span: Span, weights: Tensor) -> None:
        start, stop, seen = span
        upstream = _rows(g, start, stop)
        if value_grad:
            value_grad.add(_dropped(weights, options, seeds, start, keys), upstream)
        if not (query_grad or key_grad or mask_grad):
            return
        weights_grad = matmul(upstream, _rows(v, 0, seen), transpose_b=True, dtype=FLOAT32)
        weights_grad = _dropped(weights_grad, options, seeds, start, keys)
        scores_grad = _attention_softmax_backward(weights_grad, weights, _scale(q, options), dtype=weights.dtype)
        if query_grad:
            matmul(scores_grad, _rows(k, 0, seen), out=_rows(query_grad, start, stop))
        if key_grad:
            key_grad.add(scores_grad, _rows(q, start, stop))
        if mask_grad:
            softmax_backward(weights_grad, weights, out=_part(mask_grad, *span))

    for number, span in enumerate(blocks):  # a call for each, so that its scores are freed before the next are made
        add_block(span, kept[number] if kept else _weights(q, k, mask, options, span, None))
    for total in filter(None, (key_grad, value_grad)):
        total.finish()


def _backward_on_card(
    grads: Sequence[Tensor | None],
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    options: AttentionOptions,
    saved: Saved,
    wanted: Sequence[bool],
) -> None:
    """One program over the queries and one over the keys. They make all three gradients, wanted or not."""
    dq, dk, dv = (
        made or on_card.temporary(x.shape, x.dtype) for made, x in zip(grads, (query, key, value), strict=False)
    )
    reads, row_sums = [grad, query, key, value, options.mask, *saved.on_card], _row_statistics(query)
    by_query, by_key = (_over_scores(sweep, query, key, options) for sweep in ("queries", "keys"))
    on_card.run("attention_backward_q", reads, [dq, row_sums, grads[3]], **by_query)
    on_card.run("attention_backward_kv", [*reads, row_sums], [dk, dv], **by_key)


@on_card.declared_by(_backward_on_card)
def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    options: AttentionOptions,
    saved: Saved,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of the queries, keys, values and additive mask, with None for those not `wanted`."""
    inputs = zip((query, key, value), wanted, strict=False)
    grads = [_by_position(each, each.shape[-1], each.dtype) if needed else None for each, needed in inputs]
    grads.append(full((*query.shape[:3], key.shape[2]), 0, FLOAT32) if wanted[3] else None)
    _by_group(_attend_backward, options, (query, key, value, grad, *grads), saved.weights)
    return grads
