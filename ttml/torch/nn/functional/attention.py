"""Multi-head attention, on the fused op unless the weights are asked for."""

import math

import ttml
from ttml import Tensor
from ttml.torch.amp import autocasting

__all__ = ["multi_head_attention_forward"]

_linear, _matmul = autocasting(ttml.linear), autocasting(ttml.matmul)
_attend = autocasting(ttml.scaled_dot_product_attention)


def _additive(name: str, mask: Tensor | None, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor | None:
    """Here a true element hides a key, which is the reverse of `scaled_dot_product_attention`'s rule."""
    if mask is None:
        return None
    if mask.shape not in shapes:
        raise ValueError(f"attention: {name} has shape {mask.shape}; it must be {' or '.join(map(str, shapes))}")
    if mask.dtype is ttml.bool:
        return ttml.where(mask, -math.inf, 0.0).to(like.dtype)
    if not mask.dtype.is_floating_point:
        raise TypeError(f"attention: {name} is {mask.dtype.name}; give booleans, or floats to add to the scores")
    return mask


def _heads(x: Tensor, count: int) -> Tensor:
    """[positions, batch, features] as [batch, heads, positions, features / heads]."""
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).permute(1, 2, 0, 3)


def _project(x: Tensor, weight: Tensor | None, bias: Tensor | None, batch_first: bool) -> Tensor:
    """The product reads `x` as it lies, and the result has positions first."""
    y: Tensor = _linear(x, weight, bias)
    return y.transpose(0, 1) if batch_first else y


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The output and, if `need_weights`, the attention weights. `is_causal` promises that `attn_mask` is causal."""
    shapes, is_self, batched = (query.shape, key.shape, value.shape), query is key is value, query.ndim == 3
    if {len(shape) for shape in shapes} not in ({2}, {3}) or query.shape[-1] != embed_dim_to_check:
        raise ValueError(f"attention: shapes {shapes} must all have rank 2 or 3, with {embed_dim_to_check} features")
    if is_causal and attn_mask is None:
        raise ValueError("attention: is_causal is a hint about attn_mask; give generate_square_subsequent_mask's too")
    if not batched:
        query, key, value, batch_first = query[None], key[None], value[None], True

    if is_self and not use_separate_proj_weight:
        q, k, v = _heads(_project(query, in_proj_weight, in_proj_bias, batch_first), 3 * num_heads).chunk(3, 1)
    else:
        separate = q_proj_weight, k_proj_weight, v_proj_weight
        weights = separate if use_separate_proj_weight or in_proj_weight is None else in_proj_weight.chunk(3)
        biases = [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        operands = zip((query, key, value), weights, biases, strict=True)
        q, k, v = (_heads(_project(*each, batch_first), num_heads) for each in operands)
    batch, _, rows, width = q.shape
    k = k if static_k is None else static_k.reshape(batch, num_heads, -1, width)
    v = v if static_v is None else static_v.reshape(batch, num_heads, -1, width)
    if not k.shape[0] == batch or k.shape != v.shape:
        raise ValueError(f"attention: shapes {shapes} must have one batch size, and as many keys as values")

    keys = k.shape[2]
    is_causal = is_causal and key_padding_mask is None and not need_weights
    mask = _additive("attn_mask", attn_mask, [(rows, keys), (batch * num_heads, rows, keys)], q)
    if mask is not None:
        mask = None if is_causal else mask.reshape(batch, num_heads, rows, keys) if mask.ndim == 3 else mask
    padding = _additive("key_padding_mask", key_padding_mask, [(batch, keys) if batched else (keys,)], q)
    if padding is not None:
        padding = padding.reshape(batch, 1, 1, keys)
        mask = padding if mask is None else mask + padding
    if bias_k is not None and bias_v is not None:
        k, v = (ttml.cat([x, _heads(b, num_heads).expand(batch, -1, -1, -1)], 2) for x, b in ((k, bias_k), (v, bias_v)))
    if add_zero_attn:
        k, v = ttml.pad(k, (0, 0, 0, 1)), ttml.pad(v, (0, 0, 0, 1))
    if mask is not None and k.shape[2] > keys:
        mask = ttml.pad(mask, (0, k.shape[2] - keys))

    dropout_p, attention = dropout_p if training else 0.0, None
    if need_weights:
        scores = _matmul(q * width**-0.5, k, transpose_b=True)
        attention = ttml.dropout(ttml.softmax(scores if mask is None else scores + mask, -1), dropout_p)
        mixed = _matmul(attention, v)
        attention = attention.mean(1) if average_attn_weights else attention
    else:
        mixed = _attend(q, k, v, mask, dropout_p, is_causal)
    joined = mixed.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3)).flatten(2)
    output = _linear(joined, out_proj_weight, out_proj_bias)
    return (output, attention) if batched else (output[0], None if attention is None else attention[0])
