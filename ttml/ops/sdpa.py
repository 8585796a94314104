"""Scaled dot-product attention. The name `ttml.ops.attention` is tt-train's."""

import functools
import math

from ttml.autograd.kernels import launch
from ttml.autograd.recording import needs_grad, record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import attention
from ttml.device.ops.attention import AttentionOptions
from ttml.device.tensor.strides import Sizes, broadcast_shapes
from ttml.ops import views
from ttml.ops.linalg import product
from ttml.ops.operands import as_tensor, optional, raw
from ttml.ops.random import draw_mask
from ttml.ops.views import expanded, view_reshaped

__all__ = ["scaled_dot_product_attention"]


def _attention_of_products(
    options: AttentionOptions, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> Tensor:
    """`attend` for higher derivatives. It holds every score."""
    (batch, heads, rows, _), (_, groups, keys, _) = query.shape, key.shape
    by_group = batch, groups, heads // max(groups, 1)
    q = view_reshaped(views.to(query, FLOAT32), (*by_group, *query.shape[2:]))
    k, v = (views.unsqueeze(views.to(each, FLOAT32), 2) for each in (key, value))
    scores = view_reshaped(product(q, k, transpose_b=True), (batch, heads, rows, keys))
    kernel, operands, keywords = attention.softmax_launch(query.value, options)
    (weights,) = launch(kernel, (scores, *operands, options.mask if mask is None else mask), keywords)
    weights = view_reshaped(weights, (*by_group, rows, keys))
    if options.dropout:
        weights = weights * attention.dropout_factors(weights.value, options)
    return view_reshaped(product(weights, v), (batch, heads, rows, value.shape[3]))


def attend(
    query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions, learned_mask: Tensor | None = None
) -> Tensor:
    """`learned_mask` is the Tensor behind an additive `options.mask`, if it may need a gradient."""
    op, operands = "scaled_dot_product_attention", (query, key, value, learned_mask)
    q, k, v = attention.operands(raw(op, query), raw(op, key), raw(op, value), options.mask)
    out, kept = attention.attention(q, k, v, options, keep=any(map(needs_grad, operands)))
    return record_fused(
        op,
        out,
        operands,
        (q, k, v, None if learned_mask is None else options.mask),
        lambda grad, wanted: attention.attention_backward(grad, q, k, v, options, kept, wanted),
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
