"""Elementwise functions of one tensor, with PyTorch's names."""

from typing import Any, cast

import numpy as np

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, FLOATS
from ttml.device.ops import unary as kernels
from ttml.device.ops.casts import unwrapped
from ttml.device.ops.creation import zeros_like
from ttml.ops import logic, unary
from ttml.ops.operands import Operand, keeping_input, keeping_result, raw

__all__ = [
    "abs",
    "ceil",
    "clamp",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "log2",
    "log10",
    "nan_to_num",
    "neg",
    "reciprocal",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "tanh",
]

_GREATEST_FLOAT32, _GREATEST_BFLOAT16 = (2 - 2**-23) * 2.0**127, (2 - 2**-7) * 2.0**127


def neg(input: Operand) -> Tensor:
    """Minus each element."""
    x = raw("neg", input)
    return record(unwrapped("neg", kernels.neg(x), np.negative, x), (input, kernels.neg))


def exp(input: Operand) -> Tensor:
    """The exponential."""
    return unary.exp(input)


def abs(input: Operand) -> Tensor:
    """The absolute value."""
    x = raw("abs", input)
    y = unwrapped("abs", kernels.absolute(x), np.absolute, x)
    return record(y, (input, lambda grad: kernels.absolute_backward(grad, x)))


def expm1(input: Operand) -> Tensor:
    """exp(x) - 1, exact near zero."""
    return keeping_input("expm1", input, kernels.expm1, kernels.expm1_backward)


def log(input: Operand) -> Tensor:
    """The natural logarithm."""
    return keeping_input("log", input, kernels.log, kernels.log_backward)


def log2(input: Operand) -> Tensor:
    """The logarithm to base 2."""
    return keeping_input("log2", input, kernels.log2, kernels.log2_backward)


def log10(input: Operand) -> Tensor:
    """The logarithm to base 10."""
    return keeping_input("log10", input, kernels.log10, kernels.log10_backward)


def log1p(input: Operand) -> Tensor:
    """log(1 + x), exact near zero."""
    return keeping_input("log1p", input, kernels.log1p, kernels.log1p_backward)


def sqrt(input: Operand) -> Tensor:
    """The square root."""
    return keeping_result("sqrt", input, kernels.sqrt, kernels.sqrt_backward)


def rsqrt(input: Operand) -> Tensor:
    """One over the square root."""
    return keeping_result("rsqrt", input, kernels.rsqrt, kernels.rsqrt_backward)


def reciprocal(input: Operand) -> Tensor:
    """One over each element."""
    return keeping_result("reciprocal", input, kernels.reciprocal, kernels.reciprocal_backward)


def sin(input: Operand) -> Tensor:
    """The sine."""
    return keeping_input("sin", input, kernels.sin, kernels.sin_backward)


def cos(input: Operand) -> Tensor:
    """The cosine."""
    return keeping_input("cos", input, kernels.cos, kernels.cos_backward)


def tanh(input: Operand) -> Tensor:
    """The hyperbolic tangent."""
    return keeping_result("tanh", input, kernels.tanh, kernels.tanh_backward)


def sigmoid(input: Operand) -> Tensor:
    """1 / (1 + exp(-x))."""
    return keeping_result("sigmoid", input, kernels.sigmoid, kernels.sigmoid_backward)


def erf(input: Operand) -> Tensor:
    """The error function."""
    return keeping_input("erf", input, kernels.erf, kernels.erf_backward)


def sign(input: Operand) -> Tensor:
    """-1, 0 or 1."""
    return record(kernels.sign(raw("sign", input)), (input, zeros_like))


def floor(input: Operand) -> Tensor:
    """Round down."""
    return record(kernels.floor(raw("floor", input)), (input, zeros_like))


def ceil(input: Operand) -> Tensor:
    """Round up."""
    return record(kernels.ceil(raw("ceil", input)), (input, zeros_like))


def round(input: Operand) -> Tensor:
    """Round to the nearest whole number, ties to even."""
    return record(kernels.rint(raw("round", input)), (input, zeros_like))


def nan_to_num(input: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the dtype's extremes."""
    x = raw("nan_to_num", input)
    if x.spec.dtype not in FLOATS:
        return Tensor(x)
    extreme = _GREATEST_FLOAT32 if x.spec.dtype is FLOAT32 else _GREATEST_BFLOAT16
    ends = float(extreme if posinf is None else posinf), float(-extreme if neginf is None else neginf)
    return record(kernels.nan_to_num(x, float(nan), *ends), (input, lambda grad: kernels.nan_to_num_backward(grad, x)))


def clamp(input: Operand, min: "Operand | None" = None, max: "Operand | None" = None) -> Tensor:
    """Limit to [min, max], each a number, a tensor or None."""
    if min is None and max is None:
        raise ValueError("clamp: min and max are both None; give at least one")
    if isinstance(min, float | int | None) and isinstance(max, float | int | None):
        return unary.clip(input, min, max)
    result: Any = input
    for bound, beyond in (min, logic.lt), (max, logic.gt):
        if bound is not None:
            result = logic.where(beyond(result, bound) | logic.isnan(bound), bound, result)
    return cast(Tensor, result)
