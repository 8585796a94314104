"""A transformer's own ops: attention, its heads, rotary embedding and the gated feed-forward layer."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ttml import device
from ttml.autograd.kernels import launch
from ttml.autograd.recording import RawListFunction, needs_grad, record_fused, record_rearrangement
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import transformer
from ttml.device.ops.transformer import AttentionOptions, swiglu_gate
from ttml.device.tensor.strides import Sizes, broadcast_shapes
from ttml.ops import views
from ttml.ops.linalg import linear, product
from ttml.ops.operands import apply_linear, as_tensor, optional, raw, shape_of
from ttml.ops.random import draw_mask
from ttml.ops.views import expanded, view_reshaped

__all__ = ["rope", "scaled_dot_product_attention", "swiglu"]


def _attention_of_products(
    options: AttentionOptions, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> Tensor:
    """`attend` for higher derivatives. It holds every score."""
    (batch, heads, rows, _), (_, groups, keys, _) = query.shape, key.shape
    by_group = batch, groups, heads // max(groups, 1)
    q = view_reshaped(views.to(query, FLOAT32), (*by_group, *query.shape[2:]))
    k, v = (views.unsqueeze(views.to(each, FLOAT32), 2) for each in (key, value))
    scores = view_reshaped(product(q, k, transpose_b=True), (batch, heads, rows, keys))
    kernel, operands, keywords = transformer.softmax_launch(query.value, options)
    (weights,) = launch(kernel, (scores, *operands, options.mask if mask is None else mask), keywords)
    weights = view_reshaped(weights, (*by_group, rows, keys))
    if options.dropout:
        weights = weights * transformer.dropout_factors(weights.value, options)
    return view_reshaped(product(weights, v), (batch, heads, rows, value.shape[3]))


def attend(
    query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions, learned_mask: Tensor | None = None
) -> Tensor:
    """`learned_mask` is the Tensor behind an additive `options.mask`, if it may need a gradient."""
    op, operands = "scaled_dot_product_attention", (query, key, value, learned_mask)
    q, k, v = transformer.operands(raw(op, query), raw(op, key), raw(op, value), options.mask)
    out, kept = transformer.attention(q, k, v, options, keep=any(map(needs_grad, operands)))
    return record_fused(
        op,
        out,
        operands,
        (q, k, v, None if learned_mask is None else options.mask),
        lambda grad, wanted: transformer.attention_backward(grad, q, k, v, options, kept, wanted),
        functools.partial(_attention_of_products, options),
    )


def _as_heads(tensor: Tensor, batch: Sizes, heads: int) -> Tensor:
    """[..., H, rows, columns], broadcast to `batch` and `heads`, with one batch axis."""
    shape = (*batch, heads, *(1, 1, *tensor.shape)[-2:])
    if math.prod(shape) != math.prod(tensor.shape):
        tensor = expanded("scaled_dot_product_attention", tensor, shape)
    return view_reshaped(tensor, (math.prod(batch), *shape[-3:]))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`, in memory that grows linearly with the context.

    A float `attn_mask` is added to the scores, and any other blocks them where it is false. With `enable_gqa`,
    the query heads (axis -3) may be a multiple of the key heads.
    """
    op = "scaled_dot_product_attention"
    query, key, value = as_tensor(op, query), as_tensor(op, key), as_tensor(op, value)
    attn_mask, shapes = None if attn_mask is None else as_tensor(op, attn_mask), (query.shape, key.shape, value.shape)
    if min(map(len, shapes)) < 2:
        raise ValueError(f"{op}: shapes {shapes} must each end in [positions, features]")
    batch = broadcast_shapes(op, *(shape[:-3] for shape in shapes))
    query_heads, *others = ((1, *shape)[-3] for shape in shapes)
    (groups,) = broadcast_shapes(f"{op}'s key and value heads", others[:1], others[1:])
    heads = groups if query_heads == 1 else query_heads
    if groups not in (1, heads) and not enable_gqa:
        raise ValueError(f"{op}: {heads} query heads and {groups} key heads differ; pass enable_gqa=True to share keys")
    shape = (*batch, heads, query.shape[-2], value.shape[-1])[-max(map(len, shapes)) :]
    additive = attn_mask is not None and attn_mask.dtype.is_floating_point
    if attn_mask is not None:
        scores = (*shape[:-1], key.shape[-2])
        if broadcast_shapes(f"{op}'s attn_mask", scores, attn_mask.shape) != scores:
            raise ValueError(f"{op}: attn_mask of shape {attn_mask.shape} does not broadcast to the scores' {scores}")
        if len(batch) > 1:
            attn_mask = _as_heads(attn_mask, batch, (1, 1, 1, *attn_mask.shape)[-3])
    options = AttentionOptions(
        scale, 0 if is_causal else None, optional(op, attn_mask), additive, draw_mask(op, query.value, dropout_p)
    )
    q, k, v = _as_heads(query, batch, heads), _as_heads(key, batch, groups), _as_heads(value, batch, groups)
    return view_reshaped(attend(q, k, v, options, attn_mask if additive else None), shape)


def _head_maps(counts: Sequence[int], split: Any = transformer.split_heads) -> tuple[RawListFunction, RawListFunction]:
    return lambda whole: split(whole[0], counts), lambda parts: [transformer.join_heads(parts)]


def split_heads(input: Tensor, *counts: int) -> list[Tensor]:
    """[B, 1, S, H * D] to consecutive runs of `counts` heads, each [B, count, S, D]."""
    split, join = _head_maps(counts)
    return record_rearrangement("split_heads", split([raw("split_heads", input)]), [input], split, join)


def join_heads(input: Tensor) -> Tensor:
    """[B, H, S, D] to [B, 1, S, H * D]."""
    x = raw("heads_fusion", input)
    split, join = _head_maps(x.spec.shape[1:2], transformer.unfuse_heads)
    return record_rearrangement("heads_fusion", join([x]), [input], join, split)[0]


@dataclass
class RopeScalingParams:
    """Llama 3's stretch to a longer context. A zero length or factor turns it off."""

    original_context_length: int = 0
    scaling_factor: float = 0.0
    high_freq_factor: float = 4.0
    low_freq_factor: float = 1.0


@dataclass(frozen=True, eq=False)
class RotaryEmbeddingParams:
    """What `build_rope_params` was given, and the tables that it made."""

    sequence_length: int
    head_dim: int
    theta: float
    rope_scaling_params: RopeScalingParams
    cos_cache: device.Tensor
    sin_cache: device.Tensor
    trans_mat: device.Tensor

    @property
    def tables(self) -> transformer.Tables:
        return transformer.Tables(self.cos_cache, self.sin_cache, self.trans_mat)

    @property
    def neg_cos_cache(self) -> device.Tensor:
        """The cosines of the negated angles."""
        return self.cos_cache

    @property
    def neg_sin_cache(self) -> device.Tensor:
        return -self.sin_cache


def build_rope_params(
    sequence_length: int,
    head_dim: int,
    theta: float = 10000.0,
    rope_scaling_params: RopeScalingParams = RopeScalingParams(),  # noqa: B008 (tt-train's signature; only read)
) -> RotaryEmbeddingParams:
    """The cosine and sine tables that `rope` needs, for positions below `sequence_length`."""
    if sequence_length < 0:
        raise ValueError(f"rope: sequence_length is {sequence_length}; it must be zero or more")
    rates, scaling = transformer.frequencies(head_dim, theta), rope_scaling_params
    if scaling.scaling_factor and scaling.original_context_length:
        factors = scaling.scaling_factor, scaling.low_freq_factor, scaling.high_freq_factor
        rates = transformer.stretched(rates, scaling.original_context_length, *factors)
    tables = transformer.tables(rates, range(sequence_length))
    return RotaryEmbeddingParams(sequence_length, head_dim, theta, scaling, *tables)


def rotate(input: Tensor, tables: transformer.Tables, start: int) -> Tensor:
    maps = (
        lambda x: transformer.rope(x, tables, start),
        lambda grad: transformer.rope(grad, tables, start, direction=-1.0),
    )
    return apply_linear("rope", input, *maps)


def rope(input: Tensor, theta: float = 10000.0, position: int = 0) -> Tensor:
    """Rotary embedding of the adjacent pairs in `input` [..., S, D], whose first row is at `position`.

    The tables are made at each call; `ttml.ops.rope` keeps them, and has Llama 3's scaling.
    """
    if len(shape := shape_of("rope", input)) < 2:
        raise ValueError(f"rope: shape {shape} must end in [positions, head size]")
    rows, width = shape[-2:]
    return rotate(input, transformer.tables(transformer.frequencies(width, theta), range(position, position + rows)), 0)


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    return launch(swiglu_gate, (gate, up), values=(raw("swiglu", gate), raw("swiglu", up)))[0]


def swiglu(input: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
    """`linear(silu(linear(input, w1)) * linear(input, w3), w2)`."""
    if (gate := shape_of("swiglu", w1))[-2:] != (up := shape_of("swiglu", w3))[-2:]:
        raise ValueError(f"swiglu: the gate w1 {gate} and the up weight w3 {up} must match; w2 is down")
    return linear(gated(linear(input, w1), linear(input, w3)), w2)
