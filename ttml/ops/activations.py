"""Activations, with the arguments of `torch.nn.functional`."""

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops import softmax as rows
from ttml.device.ops import unary as kernels
from ttml.device.ops.unary import GeluVariant
from ttml.ops import casts, unary
from ttml.ops.operands import Operand, keeping_input, raw

__all__ = ["elu", "gelu", "leaky_relu", "log_softmax", "logsigmoid", "relu", "silu", "softmax", "softplus"]

_GELU_FORMS = {"none": GeluVariant.Accurate, "tanh": GeluVariant.Tanh}


def relu(input: Operand) -> Tensor:
    """max(x, 0)."""
    return unary.relu(input)


def leaky_relu(input: Operand, negative_slope: float = 0.01) -> Tensor:
    """x above zero, and negative_slope times x elsewhere."""
    return keeping_input("leaky_relu", input, kernels.leaky_relu, kernels.leaky_relu_backward, float(negative_slope))


def elu(input: Operand, alpha: float = 1.0) -> Tensor:
    """x above zero, and alpha times (exp(x) - 1) elsewhere."""
    return keeping_input("elu", input, kernels.elu, kernels.elu_backward, float(alpha))


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """GELU, in its erf form or with approximate="tanh"."""
    if approximate not in _GELU_FORMS:
        raise ValueError(f"gelu: approximate is {approximate!r}; use 'none' or 'tanh'")
    return unary.gelu(input, variant=_GELU_FORMS[approximate])


def silu(input: Operand) -> Tensor:
    """x times sigmoid(x)."""
    return unary.silu(input)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta x)) / beta, or x once beta x passes the threshold."""
    return keeping_input("softplus", input, kernels.softplus, kernels.softplus_backward, float(beta), float(threshold))


def logsigmoid(input: Operand) -> Tensor:
    """The logarithm of the sigmoid, without overflow."""
    return softplus(input, -1.0, float("inf"))


def softmax(input: Operand, dim: int, dtype: DataType | None = None) -> Tensor:
    """Exponentials that sum to one along `dim`."""
    input = input if dtype is None else casts.to(input, dtype)
    y = rows.along(rows.softmax, dim, raw("softmax", input))
    return record(y, (input, lambda grad: rows.along(rows.softmax_backward, dim, grad, y)))


def log_softmax(input: Operand, dim: int, dtype: DataType | None = None) -> Tensor:
    """The logarithm of softmax along `dim`, without overflow."""
    return unary.log_softmax(input if dtype is None else casts.to(input, dtype), dim)
