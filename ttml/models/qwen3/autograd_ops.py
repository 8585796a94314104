"""The ops of tt-train's Qwen3, two of them under the names that its scripts import."""

import functools
from typing import Any

from ttml.autograd import Function, Tensor
from ttml.device.ops.views import card_copy
from ttml.device.runtime.context import current_device
from ttml.ops import flat
from ttml.ops.norms import normalize_rows
from ttml.ops.operands import apply_linear


def composite_rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """RMS norm, which on the card is made of ttnn's ops, since wide rows overflow the fused kernel's L1."""
    return normalize_rows("rmsnorm", x, weight, None, eps, centred=False, fused=False)


def copied_on_card(x: Tensor, *programs: str) -> Tensor:
    """`x`, after programs that only the card needs. Each copies it, and then its gradient."""
    if current_device.is_watched():
        for name in programs:
            copy = functools.partial(card_copy, name=name)
            x = apply_linear(name, x, copy, copy)
    return x


class ConcatLastDim(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        return flat.cat((a, b), -1)


class RMSNormFunction(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return composite_rmsnorm(x, weight, eps)
