"""Convolutions."""

from typing import Any

from ttml import Tensor
from ttml.torch._names import require_defaults
from ttml.torch.nn import functional as F
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import _pair, new_parameter, reset_by_fan_in

__all__ = ["Conv2d"]


class Conv2d(Module):
    """`conv2d`, with `weight` [out, in / groups, KH, KW]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_defaults("Conv2d", padding_mode=padding_mode != "zeros")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: groups={groups} must divide {in_channels} input and {out_channels} output channels"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = _pair(kernel_size), _pair(stride), _pair(dilation)
        self.padding, self.padding_mode = padding if isinstance(padding, str) else _pair(padding), padding_mode
        self.weight = new_parameter((out_channels, in_channels // groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Any:
        return F.conv2d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
