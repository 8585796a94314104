import numpy as np

from ttml import device
from ttml.autograd import Function, Tensor


def raw(values, dtype=device.float32):
    return device.from_numpy(np.asarray(values), dtype)


def leaf(values, dtype=device.float32):
    return Tensor(raw(values, dtype), requires_grad=True)


def values(tensor):
    return tensor.to_numpy().tolist()


class Scale(Function):
    """Multiplies by `factor`, and claims that the slope is `slope`."""

    @staticmethod
    def forward(ctx, x, factor, slope):
        ctx.slope = slope
        return x.get_value() * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope
