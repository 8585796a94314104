"""Tensors that remember how they were made, and the backward pass that uses it."""

from ttml.autograd.context import AutoContext, GradMode, enable_grad, no_grad
from ttml.autograd.tensor import NamedParameters, Tensor, TensorPtr

__all__ = ["AutoContext", "GradMode", "NamedParameters", "Tensor", "TensorPtr", "enable_grad", "no_grad"]
