"""Scaled dot-product attention."""

from ttml import device
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import attention
from ttml.device.ops.attention import Scoring
from ttml.ops.layer_support import needing_gradients, optional, takes_operands

__all__ = ["scaled_dot_product_attention", "scaled_dot_product_attention_composite"]


def attend(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring, learned_mask: Tensor | None = None) -> Tensor:
    """`learned_mask` is the Tensor behind an additive `scoring.mask`, if it may need a gradient."""
    q, k, v = attention.operands(query.get_value(), key.get_value(), value.get_value(), scoring.mask)
    inputs = (query, key, value, learned_mask)
    wanted = needing_gradients(*inputs)
    out, kept = attention.attention(q, k, v, scoring, keep=any(wanted))
    return record_fused(out, inputs, lambda grad: attention.attention_backward(grad, q, k, v, scoring, kept, wanted))


@takes_operands
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | device.Tensor | None = None
) -> Tensor:
    """In `mask`, 1 attends and 0 blocks. None is causal, with the queries at the end of the keys."""
    causal = mask is None and len(query.shape) == len(key.shape) == 4
    return attend(query, key, value, Scoring(None, key.shape[2] - query.shape[2] if causal else None, optional(mask)))


def scaled_dot_product_attention_composite(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | device.Tensor | None = None
) -> Tensor:
    """The same op, under the name that needs its mask spelled out."""
    if mask is None:
        raise ValueError("scaled_dot_product_attention_composite: give a mask; only the fused name takes None")
    return scaled_dot_product_attention(query, key, value, mask)
