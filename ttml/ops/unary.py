"""Elementwise functions of one tensor."""

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import unary


def relu(tensor: Tensor) -> Tensor:
    y = unary.relu(tensor.value)
    return record(y, (tensor, lambda grad: unary.relu_backward(grad, y)))


def gelu(tensor: Tensor) -> Tensor:
    x = tensor.value
    return record(unary.gelu(x), (tensor, lambda grad: unary.gelu_backward(grad, x)))
