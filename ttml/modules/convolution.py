"""Layers for images [N, C, H, W], with PyTorch's arguments."""

from ttml import init
from ttml.autograd import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.creation import full
from ttml.device.ops.windows import Pair, pair
from ttml.modules.layers import held
from ttml.modules.module_base import AbstractModuleBase
from ttml.modules.parameter import Parameter, Statistic
from ttml.ops.conv import conv2d
from ttml.ops.norms import batch_norm
from ttml.ops.pooling import avg_pool2d, max_pool2d


class Conv2d(AbstractModuleBase):
    """`ttml.conv2d`. `weight` [out, in / groups, KH, KW] and `bias` start uniform within `1 / sqrt(fan_in)`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        if min(in_channels, out_channels, groups) < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: {in_channels} input and {out_channels} output channels must be positive multiples "
                f"of groups={groups}"
            )
        height, width = pair("Conv2d", "kernel_size", kernel_size)
        bound = (in_channels // groups * height * width) ** -0.5
        uniform = init.uniform(-bound, bound)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.weight = Parameter(uniform((out_channels, in_channels // groups, height, width)))
        init.mark_as_filters(self.weight.peek_tensor())
        self.bias = Parameter(uniform((out_channels,))) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(x, self.weight.tensor, held(self.bias), self.stride, self.padding, self.dilation, self.groups)


class BatchNorm2d(AbstractModuleBase):
    """`ttml.batch_norm`. The running statistics are float32 buffers, so that small updates to them are not lost."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        if momentum is None or not 0 <= momentum <= 1:
            raise ValueError(f"BatchNorm2d: momentum is {momentum}; it must be a number from 0 to 1")
        shape = (num_features,)
        self.eps, self.momentum = eps, momentum
        self.weight = Parameter(init.ones()(shape)) if affine else None
        self.bias = Parameter(init.zeros()(shape)) if affine else None
        self.running_mean = Statistic(Tensor(full(shape, 0, FLOAT32))) if track_running_stats else None
        self.running_var = Statistic(Tensor(full(shape, 1, FLOAT32))) if track_running_stats else None

    def forward(self, x: Tensor) -> Tensor:
        if len(x.shape) != 4:
            raise ValueError(f"BatchNorm2d: the input has shape {x.shape}, not [N, C, H, W]; see ttml.batch_norm")
        mean, variance = held(self.running_mean), held(self.running_var)
        training = self.training or mean is None
        return batch_norm(x, mean, variance, held(self.weight), held(self.bias), training, self.momentum, self.eps)


class MaxPool2d(AbstractModuleBase):
    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


class AvgPool2d(AbstractModuleBase):
    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Tensor) -> Tensor:
        return avg_pool2d(x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)
