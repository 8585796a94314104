"""Scaled dot-product attention."""

from ttml import device
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import attention
from ttml.device.ops.attention import Scoring


def attend(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
    q, k, v = query.value, key.value, value.value
    out, kept = attention.attention(q, k, v, scoring)
    return record_fused(out, (query, key, value), lambda g: attention.attention_backward(g, q, k, v, scoring, kept))


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | device.Tensor | None = None
) -> Tensor:
    """In `mask`, 1 attends and 0 blocks. None is causal, with the queries at the end of the keys."""
    lookahead = key.shape[-2] - query.shape[-2] if mask is None else None
    raw_mask = mask.value if isinstance(mask, Tensor) else mask
    return attend(query, key, value, Scoring(query.shape[-1] ** -0.5, lookahead, raw_mask))
