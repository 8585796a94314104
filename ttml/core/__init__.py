"""Helpers that work on tensors and parameters outside the graph."""

from ttml.autograd import Tensor
from ttml.core import distributed, utils
from ttml.core.clipping import clip_grad_norm
from ttml.device.ops import creation
from ttml.device.ttnn.calling import ttnn_op

__all__ = ["clip_grad_norm", "distributed", "empty_like", "ones_like", "utils", "zeros_like"]

ones_like = ttnn_op(creation.ones_like)
zeros_like = ttnn_op(creation.zeros_like)


def empty_like(tensor: Tensor) -> Tensor:
    """A tensor to assign into. It holds zeros, so that reading it early shows no other tensor's memory."""
    return Tensor(zeros_like(tensor.value))
