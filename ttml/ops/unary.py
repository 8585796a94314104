"""tt-train's functions of one tensor."""

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import softmax, unary, views
from ttml.device.ops.unary import GeluVariant
from ttml.ops import reductions
from ttml.ops.operands import Operand, beside, keeping_input, keeping_result, raw

__all__ = ["broadcast_batch", "clip", "exp", "gelu", "log_softmax", "log_softmax_moreh", "mean", "relu", "silu"]


def relu(tensor: Operand) -> Tensor:
    """max(x, 0)."""
    return keeping_result("relu", tensor, unary.relu, unary.relu_backward)


def silu(tensor: Operand, use_composite_bw: bool = False) -> Tensor:
    """x times sigmoid(x). One fused gradient serves either `use_composite_bw`."""
    return keeping_input("silu", tensor, unary.silu, unary.silu_backward)


def gelu(tensor: Operand, *, variant: GeluVariant = GeluVariant.Accurate) -> Tensor:
    """GELU, in its erf form or with `GeluVariant.Tanh`."""
    if variant is GeluVariant.Accurate:
        return keeping_input("gelu", tensor, unary.gelu, unary.gelu_backward)
    if variant is GeluVariant.Tanh:
        return keeping_input("gelu", tensor, unary.tanh_gelu, unary.tanh_gelu_backward)
    raise ValueError(f"gelu: variant {variant} has no gradient; use GeluVariant.Accurate or GeluVariant.Tanh")


def exp(tensor: Operand) -> Tensor:
    """The exponential."""
    return keeping_result("exp", tensor, unary.exp, unary.exp_backward)


def clip(tensor: Operand, lo: float | None, hi: float | None) -> Tensor:
    """Limit to [lo, hi]. The gradient passes at both ends."""
    x = raw("clamp", tensor)
    low, high = beside("clamp", x, lo), beside("clamp", x, hi)
    return record(unary.clamp(x, low, high), (tensor, lambda grad: unary.clamp_backward(grad, x, low, high)))


def log_softmax(tensor: Operand, dim: int) -> Tensor:
    """The logarithm of softmax along `dim`."""
    x = raw("log_softmax", tensor)
    y = softmax.along(softmax.log_softmax, dim, x)
    return record(y, (tensor, lambda grad: softmax.along(softmax.log_softmax_backward, dim, grad, x)))


def log_softmax_moreh(tensor: Operand, dim: int) -> Tensor:
    """The same as `log_softmax`."""
    return log_softmax(tensor, dim)


def mean(tensor: Operand) -> Tensor:
    """The mean of everything, with each axis kept at size one."""
    return reductions.mean(tensor, keepdim=True)


def broadcast_batch(tensor: Operand, new_batch_dim: int) -> Tensor:
    """Repeat a batch of one."""
    x = raw("broadcast_batch", tensor)
    return record(views.broadcast_to(x, (new_batch_dim, *x.shape[1:])), (tensor, unchanged))
