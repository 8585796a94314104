"""Layers for which PyTorch has more arguments than the flat face."""

import ttml
from ttml import Tensor
from ttml.torch._mirrors import reading
from ttml.torch._names import require_defaults
from ttml.torch.nn.functional.activations import SELU_ALPHA, SELU_SCALE, stored

__all__ = [
    "alpha_dropout",
    "bilinear",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "embedding",
    "embedding_bag",
    "pairwise_distance",
]


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return stored(ttml.dropout(input, p, training), input, inplace)


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, axes: int) -> Tensor:
    """`axes` is how many leading axes index a channel."""
    if not training or p == 0:
        return input
    kept = ttml.dropout(ttml.ones(*input.shape[:axes], *[1] * (input.ndim - axes), dtype=input.dtype), p)
    return stored(input * kept, input, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, p, training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, p, training, inplace, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, p, training, inplace, input.ndim - 3)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Rows that are read are first shortened to `max_norm`, in place. The gradient is dense whatever `sparse` says."""
    if scale_grad_by_freq:
        require_defaults("embedding", scale_grad_by_freq=True)
    if max_norm is not None:
        table, ids = weight.detach(), input.long()
        lengths = ttml.norm(rows := table[ids], norm_type, -1, keepdim=True)
        table[ids] = ttml.where(lengths > max_norm, rows * (max_norm / (lengths + 1e-7)), rows)
    if weight._mirror:
        return reading(weight, input.long(), ttml.embedding, input, weight, padding_idx)
    return ttml.embedding(input, weight, padding_idx)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return ttml.norm(x1 - x2 + eps, p, -1, keepdim)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropped elements take SELU's lowest value, and all are then moved back to mean 0 and variance 1."""
    if not training or p in (0, 1):
        return dropout(input, p, training, inplace)
    lowest = -SELU_ALPHA * SELU_SCALE
    gain = ((1 - p) * (1 + p * lowest**2)) ** -0.5
    return stored((ttml.dropout(input - lowest, p) + lowest) * (gain * (1 - p)), input, inplace)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return ttml.linear((input1[..., None] * input2[..., None, :]).flatten(-2), weight.flatten(1), bias)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or max of the rows of each bag: a row of ids, or the run of them from one offset to the next."""
    if mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        raise ValueError(f"embedding_bag: mode is {mode!r}; give 'sum', or without per_sample_weights 'mean' or 'max'")
    if input.ndim != 1 + (offsets is None):
        raise ValueError(f"embedding_bag: the ids have shape {input.shape}; give a matrix, or a vector and offsets")
    ids, places = input.flatten(), ttml.arange(input.numel())
    if offsets is None:
        count, bags = len(input), places // input.shape[1]
    else:
        count, bags = len(offsets) - include_last_offset, ttml.searchsorted(offsets, places, right=True) - 1
    if padding_idx is not None:  # these go to a spare bag
        bags = ttml.where(ids == padding_idx % len(weight), count, bags)
    rows = embedding(ids, weight, None, max_norm, norm_type, scale_grad_by_freq)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(-1, 1)
    totals = ttml.zeros(count + 1, weight.shape[1], dtype=rows.dtype)
    if mode == "max":
        return ttml.scatter_reduce(totals, 0, bags[:, None].expand(rows.shape), rows, "amax", include_self=False)[
            :count
        ]
    totals = ttml.index_add(totals, 0, bags, rows)
    if mode == "mean":
        sizes = ttml.index_add(ttml.zeros(count + 1, dtype=bags.dtype), 0, bags, ttml.ones_like(bags))
        totals = totals / sizes.clamp(1)[:, None]
    return totals[:count]
