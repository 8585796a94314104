"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn import functional as F
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import _ntuple, new_parameter, reset_by_fan_in

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(Module):
    """`weight` is [out, in / groups, *kernel], or if `transposed`, [in, out / groups, *kernel]."""

    axes: int
    function: Any
    transposed = False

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
        name, sizes = type(self).__name__, _ntuple(self.axes)
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode is {padding_mode!r}; give one of {modes}")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide {in_channels} input and {out_channels} output channels"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = sizes(kernel_size), sizes(stride), sizes(dilation)
        self.padding, self.padding_mode = padding if isinstance(padding, str) else sizes(padding), padding_mode
        if isinstance(padding, str) and padding != "valid" and (padding, max(self.stride)) != ("same", 1):
            raise ValueError(f"{name}: padding is {padding!r}; give numbers, 'valid', or with stride 1 'same'")
        self.output_padding = sizes(0)
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((rows, columns // groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def _margins(self) -> list[int]:
        """The padding as `pad` takes it."""
        if isinstance(self.padding, str):
            spans = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(taps - 1) * gap * (self.padding == "same") for taps, gap in spans]
        else:
            totals = [2 * each for each in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = ttml.pad(input, self._margins(), self.padding_mode), 0
        return self.function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = _ntuple(self.axes)(output_padding)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Any:
        extra: Any = self.output_padding
        if output_size is not None:
            window = self.kernel_size, self.stride, self.padding, self.dilation
            by_axes: Any = zip(output_size[-self.axes :], input.shape[-self.axes :], *window, strict=True)
            extra = [n - (m - 1) * step + 2 * pad - (taps - 1) * gap - 1 for n, m, taps, step, pad, gap in by_axes]
        window = self.stride, self.padding, extra, self.groups, self.dilation  # type: ignore[assignment]
        return self.function(input, self.weight, self.bias, *window)


class Conv1d(_ConvNd):
    axes, function = 1, staticmethod(F.conv1d)


class Conv2d(_ConvNd):
    axes, function = 2, staticmethod(F.conv2d)


class Conv3d(_ConvNd):
    axes, function = 3, staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTransposeNd):
    axes, function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    axes, function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    axes, function = 3, staticmethod(F.conv_transpose3d)
