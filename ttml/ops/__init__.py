"""Differentiable ops under tt-train's names, a file for each family, with each gradient beside its op."""

from ttml.ops import attention, binary, dropout, embedding, layernorm, linear, loss, multi_head_utils, unary
from ttml.ops.loss import ReduceType

__all__ = [
    "ReduceType",
    "attention",
    "binary",
    "dropout",
    "embedding",
    "layernorm",
    "linear",
    "loss",
    "multi_head_utils",
    "unary",
]
