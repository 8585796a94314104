"""The layers under the names, arguments and defaults of `torch.nn.functional`."""

import math
from collections.abc import Sequence

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import rope as rotary
from ttml.device.ops.attention import Scoring
from ttml.device.ops.views import broadcast_to
from ttml.device.tensor.strides import Dims, Sizes, broadcast_shapes, normalize_dim
from ttml.ops import binary, reductions, unary, views
from ttml.ops.attention import attend
from ttml.ops.batchnorm import batch_norm
from ttml.ops.conv import conv2d
from ttml.ops.dropout import check_probability, draw_mask
from ttml.ops.dropout import dropout as _dropout
from ttml.ops.embedding import look_up
from ttml.ops.flat_losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from ttml.ops.layer_support import optional, regrouped, takes_operands
from ttml.ops.layernorm import normalize as _normalize
from ttml.ops.linear import linear as _linear
from ttml.ops.pool import avg_pool2d, max_pool2d
from ttml.ops.rope import rotate
from ttml.ops.swiglu import swiglu as _swiglu

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "embedding",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "linear",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "normalize",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "smooth_l1_loss",
    "swiglu",
]

FLOAT32_EPSILON = 2.0**-23


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for `weight` [out, in]."""
    return _linear(input, weight, bias)


@takes_operands
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` [V, E] that `input` names. Row `padding_idx` gets no gradient."""
    return look_up(input.value, weight, padding_idx)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """While `training`, zero each element with probability `p` and scale the rest to keep the mean."""
    check_probability("dropout", p)
    return _dropout(input, p if training else 0.0)


def _norm(
    op: str, x: Tensor, normalized: int | Sequence[int], parameters: Sequence[Tensor | None], eps: float, centred: bool
) -> Tensor:
    shape = tuple(normalized) if isinstance(normalized, Sequence) else (normalized,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{op}: the input has shape {x.shape}, which must end in normalized_shape {shape}")
    width = math.prod(shape)
    for each in parameters:
        if each is not None and (each.shape[-len(shape) :] != shape or math.prod(each.shape) != width):
            raise ValueError(f"{op}: a weight or bias of shape {each.shape} must have normalized_shape {shape}")
    gamma, beta = (None if each is None else regrouped(each, (width,)) for each in parameters)
    return regrouped(_normalize(regrouped(x, (*x.shape[: -len(shape)], width)), gamma, beta, eps, centred), x.shape)


@takes_operands
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    return _norm("layer_norm", input, normalized_shape, (weight, bias), eps, centred=True)


@takes_operands
def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes, then scale. `eps` defaults to float32's."""
    eps = FLOAT32_EPSILON if eps is None else eps
    return _norm("rms_norm", input, normalized_shape, (weight, None), eps, centred=False)


@takes_operands
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `norm` along `dim`, or by `eps` where that is larger."""
    return binary.div(input, unary.clip(reductions.norm(input, p, dim, keepdim=True), eps, None))


@takes_operands
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The operands broadcast."""
    shape = broadcast_shapes("cosine_similarity", x1.shape, x2.shape)
    axis = normalize_dim("cosine_similarity", dim, len(shape))
    units = []
    for each in x1, x2:
        own = (1,) * (len(shape) - len(each.shape)) + each.shape
        along = [shape[axis] if number == axis else size for number, size in enumerate(own)]
        units.append(normalize(views.broadcast_to(each, along), 2.0, axis, eps))
    return reductions.sum(binary.mul(*units), axis)


def _as_heads(tensor: Tensor, batch: Sizes, heads: int) -> Tensor:
    """[..., H, rows, columns], broadcast to `batch` and `heads`, with one batch axis."""
    shape = (*batch, heads, *(1, 1, *tensor.shape)[-2:])
    if math.prod(shape) != math.prod(tensor.shape):
        tensor = record(broadcast_to(tensor.value, shape), (tensor, unchanged))
    return regrouped(tensor, (math.prod(batch), *shape[-3:]))


@takes_operands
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
    op, shapes = "scaled_dot_product_attention", (query.shape, key.shape, value.shape)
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
    scoring = Scoring(scale, 0 if is_causal else None, optional(attn_mask), additive, draw_mask(op, query, dropout_p))
    q, k, v = _as_heads(query, batch, heads), _as_heads(key, batch, groups), _as_heads(value, batch, groups)
    return regrouped(attend(q, k, v, scoring, attn_mask if additive else None), shape)


@takes_operands
def rope(input: Tensor, theta: float = 10000.0, position: int = 0) -> Tensor:
    """Rotary embedding of the adjacent pairs in `input` [..., S, D], whose first row is at `position`.

    The tables are made at each call; `ttml.ops.rope` keeps them, and has Llama 3's scaling.
    """
    if len(input.shape) < 2:
        raise ValueError(f"rope: shape {input.shape} must end in [positions, head size]")
    rows, width = input.shape[-2:]
    return rotate(input, rotary.tables(rotary.frequencies(width, theta), range(position, position + rows)), 0)


def swiglu(input: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
    """`linear(silu(linear(input, w1)) * linear(input, w3), w2)`."""
    return _swiglu(input, w1, w2, w3)
