"""What the distributions share."""

import functools
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._arranging import broadcast_tensors
from ttml.torch._dtypes import finfo

lazy_property = functools.cached_property


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Numbers and tensors, as tensors of one shape."""
    tensors = [each if isinstance(each, Tensor) else ttml.tensor(each, ttml.float32) for each in values]
    return tuple(tensors) if len({each.shape for each in tensors}) == 1 else broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    margin = finfo(probs.dtype).eps
    return ttml.clamp(probs, margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    return ttml.logit(clamp_probs(probs)) if is_binary else ttml.log(clamp_probs(probs))


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return ttml.sigmoid(logits) if is_binary else ttml.softmax(logits, -1)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return ttml.sum(value, tuple(range(-dim, 0))) if dim else value
