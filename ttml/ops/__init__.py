"""Differentiable ops, a file for each family, with each gradient beside its op.

The names listed here are tt-train's. The other files hold the ops that are reached as `ttml.NAME`.
"""

from ttml.ops import (
    attention,
    binary,
    distributed,
    dropout,
    embedding,
    flat,  # noqa: F401
    in_place,  # noqa: F401
    layernorm,
    linear,
    loss,
    matmul,
    multi_head_utils,
    reshape,
    rmsnorm,
    rope,
    sample,
    swiglu,
    unary,
)
from ttml.ops.draws import rand, randn
from ttml.ops.loss import ReduceType

__all__ = [
    "ReduceType",
    "attention",
    "binary",
    "distributed",
    "dropout",
    "embedding",
    "layernorm",
    "linear",
    "loss",
    "matmul",
    "multi_head_utils",
    "rand",
    "randn",
    "reshape",
    "rmsnorm",
    "rope",
    "sample",
    "swiglu",
    "unary",
]
