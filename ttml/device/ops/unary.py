"""Elementwise functions of one tensor. A `_backward` kernel takes the upstream gradient, then input x or result y."""

import math
from enum import Enum

import numpy as np

from ttml.device.kernels import special
from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel

_TANH_GELU_SCALE, _TANH_GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


class GeluVariant(Enum):
    Accurate = 0
    Tanh = 1
    FastLut = 2


def as_float(x: Block) -> Block:
    return x if x.dtype.kind == "f" else x * 1.0


def _keeping_integers(function: np.ufunc, name: str) -> Kernel:
    return Kernel(lambda x: function(x) if x.dtype.kind == "f" else x, name)


neg = Kernel(lambda x: -x, "neg")
sign = Kernel(lambda x: np.sign(x), "sign")
floor = _keeping_integers(np.floor, "floor")
ceil = _keeping_integers(np.ceil, "ceil")
rint = _keeping_integers(np.rint, "round")
isnan = Kernel(lambda x: np.isnan(x), "isnan")
isinf = Kernel(lambda x: np.isinf(x), "isinf")
isfinite = Kernel(lambda x: np.isfinite(x), "isfinite")
logical_not = Kernel(lambda x: x == 0, "logical_not")
bitwise_not = Kernel(lambda x: ~x, "bitwise_not")

absolute = Kernel(lambda x: abs(x), "abs")
absolute_backward = Kernel(lambda grad, x: grad * np.sign(x), "abs_backward")

exp = Kernel(lambda x: np.exp(x), "exp")
exp_backward = Kernel(lambda grad, y: grad * y, "exp_backward")

expm1 = Kernel(lambda x: np.expm1(x), "expm1")
expm1_backward = Kernel(lambda grad, x: grad * np.exp(x), "expm1_backward")

log = Kernel(lambda x: np.log(x), "log")
log_backward = Kernel(lambda grad, x: grad / x, "log_backward")

log2 = Kernel(lambda x: np.log2(x), "log2")
log2_backward = Kernel(lambda grad, x: grad / (x * math.log(2)), "log2_backward")

log10 = Kernel(lambda x: np.log10(x), "log10")
log10_backward = Kernel(lambda grad, x: grad / (x * math.log(10)), "log10_backward")

log1p = Kernel(lambda x: np.log1p(x), "log1p")
log1p_backward = Kernel(lambda grad, x: grad / (1 + x), "log1p_backward")

sqrt = Kernel(lambda x: np.sqrt(x), "sqrt")
sqrt_backward = Kernel(lambda grad, y: grad / (2 * y), "sqrt_backward")

rsqrt = Kernel(lambda x: 1 / np.sqrt(x), "rsqrt")
rsqrt_backward = Kernel(lambda grad, y: -0.5 * grad * y**3, "rsqrt_backward")

reciprocal = Kernel(lambda x: 1.0 / x, "reciprocal")
reciprocal_backward = Kernel(lambda grad, y: -grad * (y * y), "reciprocal_backward")

sin = Kernel(lambda x: np.sin(x), "sin")
sin_backward = Kernel(lambda grad, x: grad * np.cos(x), "sin_backward")

cos = Kernel(lambda x: np.cos(x), "cos")
cos_backward = Kernel(lambda grad, x: -grad * np.sin(x), "cos_backward")

tanh = Kernel(lambda x: np.tanh(x), "tanh")
tanh_backward = Kernel(lambda grad, y: grad * (1 - y * y), "tanh_backward")

sigmoid = Kernel(lambda x: 1 / (1 + np.exp(-as_float(x))), "sigmoid")
sigmoid_backward = Kernel(lambda grad, y: grad * (y * (1 - y)), "sigmoid_backward")

erf = Kernel(lambda x: special.erf(as_float(x)), "erf")
erf_backward = Kernel(lambda grad, x: grad * np.exp(-x * x) * (2 / math.sqrt(math.pi)), "erf_backward")

relu = Kernel(lambda x: np.maximum(x, 0), "relu")
relu_backward = Kernel(lambda grad, y: np.where(y > 0, grad, 0), "relu_backward")

leaky_relu = Kernel(lambda x, slope: np.where(x > 0, x, x * slope), "leaky_relu")
leaky_relu_backward = Kernel(lambda grad, x, slope: np.where(x > 0, grad, grad * slope), "leaky_relu_backward")

elu = Kernel(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), "elu")
elu_backward = Kernel(lambda grad, x, alpha: np.where(x > 0, grad, grad * alpha * np.exp(x)), "elu_backward")


@Kernel
def clamp(x: Block, low: Block, high: Block) -> Block:
    return np.clip(x, low, high)


@Kernel
def clamp_backward(grad: Block, x: Block, low: Block, high: Block) -> Block:
    grad = grad if low is None else np.where(x >= low, grad, 0)
    return grad if high is None else np.where(x <= high, grad, 0)


@Kernel
def nan_to_num(x: Block, nan: Block, highest: Block, lowest: Block) -> Block:
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, highest, lowest), x))


nan_to_num_backward = Kernel(lambda grad, x: np.where(np.isfinite(x), grad, 0), "nan_to_num_backward")


@Kernel
def softplus(x: Block, beta: Block, threshold: Block) -> Block:
    scaled = as_float(x) * beta
    return np.where(scaled > threshold, x, (np.maximum(scaled, 0) + np.log1p(np.exp(-abs(scaled)))) * (1 / beta))


@Kernel
def softplus_backward(grad: Block, x: Block, beta: Block, threshold: Block) -> Block:
    return np.where(x * beta > threshold, grad, grad * sigmoid.function(x * beta))


@Kernel
def silu(x: Block) -> Block:
    return x * sigmoid.function(x)


@Kernel
def silu_backward(grad: Block, x: Block) -> Block:
    gate = sigmoid.function(x)
    return grad * gate * (1 + x * (1 - gate))


@Kernel
def gelu(x: Block) -> Block:
    return x * special.normal_cdf(as_float(x))


@Kernel
def gelu_backward(grad: Block, x: Block) -> Block:
    density = np.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return grad * (special.normal_cdf(x) + x * density)


def _tanh_gelu_gate(x: Block) -> Block:
    """(1 + tanh(u)) / 2 is the sigmoid of 2u, which does not cancel for negative x."""
    return sigmoid.function(x * (_TANH_GELU_SCALE + _TANH_GELU_SCALE * _TANH_GELU_CUBIC * (x * x)))


@Kernel
def tanh_gelu(x: Block) -> Block:
    return x * _tanh_gelu_gate(as_float(x))


@Kernel
def tanh_gelu_backward(grad: Block, x: Block) -> Block:
    gate = _tanh_gelu_gate(x)
    slope = _TANH_GELU_SCALE + 3 * _TANH_GELU_SCALE * _TANH_GELU_CUBIC * (x * x)
    return grad * gate * (1 + x * (1 - gate) * slope)
