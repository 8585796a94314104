"""Layers for which PyTorch has more arguments than the flat face."""

import ttml
from ttml import Tensor
from ttml.torch._names import require_defaults
from ttml.torch.nn.functional.activations import stored

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d", "embedding", "pairwise_distance"]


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
    """The gradient is dense whatever `sparse` says, with the same values."""
    if max_norm is not None or scale_grad_by_freq:
        require_defaults("embedding", max_norm=max_norm is not None, scale_grad_by_freq=scale_grad_by_freq)
    return ttml.embedding(input, weight, padding_idx)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return ttml.norm(x1 - x2 + eps, p, -1, keepdim)
