"""Two ways to add an op, each with its gradient checked: a kernel of your own, and a Function over raw tensors."""

import numpy as np

import ttml
from ttml import device
from ttml.autograd import Function, gradcheck


@ttml.kernel
def snake(x, alpha):
    """The Snake activation. It is plain NumPy, and runs as one fused program. So does its derived gradient."""
    return x + np.sin(alpha * x) ** 2 / alpha


class Gram(Function):
    """Every row's dot product with every other."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return device.matmul(x.get_value(), x.get_value(), transpose_b=True)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return device.matmul(grad + device.transpose(grad, -2, -1), x.get_value())


def main():
    ttml.manual_seed(0)
    x = ttml.randn(5, 33, requires_grad=True)
    alpha = (ttml.rand(33) + 0.5).requires_grad_()

    with device.profile() as profile:
        snake(x, alpha)
    print("snake launches", [program.name for program in profile.programs])
    print("snake's gradient is right:", gradcheck(snake, [x, alpha]))
    print("Gram's gradient is right:", gradcheck(Gram, [x]))


if __name__ == "__main__":
    main()
