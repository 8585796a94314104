"""Tensors that remember how they were made, and the backward pass that uses it."""

from ttml.autograd import functional
from ttml.autograd.arrays import PreferredPrecision
from ttml.autograd.backward import AnomalyError, detect_anomaly
from ttml.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from ttml.autograd.context import AutoContext, GradMode, enable_grad, no_grad
from ttml.autograd.function import Function, FunctionContext
from ttml.autograd.functional import grad, hessian, hvp, jacobian, jvp, vhp, vjp
from ttml.autograd.kernels import kernel
from ttml.autograd.parallelism import DistributedConfig
from ttml.autograd.recording import callback, get_links
from ttml.autograd.tensor import NamedParameters, Tensor, TensorPtr, create_tensor

__all__ = [
    "AnomalyError",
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
    "callback",
    "create_tensor",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "get_links",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "kernel",
    "no_grad",
    "vhp",
    "vjp",
]
