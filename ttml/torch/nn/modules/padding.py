"""Padding of the last one, two or three axes."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    axes: int
    mode = "constant"
    value = 0.0

    def __init__(self, padding: Any) -> None:
        self.padding = _ntuple(2 * self.axes)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return ttml.pad(input, self.padding, self.mode, self.value)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPadNd):
    axes = 1


class ConstantPad2d(_ConstantPadNd):
    axes = 2


class ConstantPad3d(_ConstantPadNd):
    axes = 3


class ReflectionPad1d(_PadNd):
    axes, mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    axes, mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    axes, mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    axes, mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    axes, mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    axes, mode = 3, "replicate"


class CircularPad1d(_PadNd):
    axes, mode = 1, "circular"


class CircularPad2d(_PadNd):
    axes, mode = 2, "circular"


class CircularPad3d(_PadNd):
    axes, mode = 3, "circular"


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Any) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    pass


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    pass


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    pass
