"""Differentiable ops: a file for each family, with each gradient beside its op.

`flat.py` exports them as `ttml.NAME`, with PyTorch's arguments. The names listed here are tt-train's, from
`tt_train.py`.
"""

from ttml.ops import flat  # noqa: F401
from ttml.ops.losses import ReduceType
from ttml.ops.tt_train import (
    attention,
    binary,
    distributed,
    dropout,
    embedding,
    layernorm,
    linear,
    loss,
    matmul,
    multi_head_utils,
    rand,
    randn,
    reshape,
    rmsnorm,
    rope,
    sample,
    swiglu,
    unary,
)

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
