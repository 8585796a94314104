"""Norms over the last axes."""

from collections.abc import Sequence
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import _single, new_parameter, reset_to_identity

__all__ = ["LayerNorm", "RMSNorm"]


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        self.weight = new_parameter(self.normalized_shape, device, dtype, 1.0) if elementwise_affine else None
        self.bias = new_parameter(self.normalized_shape, device, dtype) if elementwise_affine and bias else None

    def reset_parameters(self) -> None:
        reset_to_identity(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return ttml.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        self.weight = new_parameter(self.normalized_shape, device, dtype, 1.0) if elementwise_affine else None

    def reset_parameters(self) -> None:
        reset_to_identity(self.weight, None)

    def forward(self, x: Tensor) -> Tensor:
        return ttml.rms_norm(x, self.normalized_shape, self.weight, self.eps)
