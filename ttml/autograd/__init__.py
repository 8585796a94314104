"""Tensors that remember how they were made, and the backward pass that uses it."""

from ttml.autograd.arrays import PreferredPrecision
from ttml.autograd.checking import GradcheckError, gradcheck
from ttml.autograd.context import AutoContext, GradMode, enable_grad, no_grad
from ttml.autograd.function import Function, FunctionContext
from ttml.autograd.kernels import kernel
from ttml.autograd.parallelism import DistributedConfig
from ttml.autograd.recording import get_links
from ttml.autograd.tensor import NamedParameters, Tensor, TensorPtr, create_tensor

__all__ = [
    "AutoContext",
    "DistributedConfig",
    "Function",
    "FunctionContext",
    "GradMode",
    "GradcheckError",
    "NamedParameters",
    "PreferredPrecision",
    "Tensor",
    "TensorPtr",
    "create_tensor",
    "enable_grad",
    "get_links",
    "gradcheck",
    "kernel",
    "no_grad",
]
