"""Two ops under the names that tt-train's Qwen3 scripts import."""

from typing import Any

from ttml import ops
from ttml.autograd import Function, Tensor
from ttml.ops import flat


class ConcatLastDim(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        return flat.cat((a, b), -1)


class RMSNormFunction(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return ops.rmsnorm.rmsnorm(x, weight, eps)
