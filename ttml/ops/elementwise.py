"""Functions of each element, or of each broadcast pair. `pointwise.py` says what a declaration gives."""

import functools
import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ttml import device
from ttml.autograd.graph import Identity
from ttml.autograd.kernels import Differentiable
from ttml.autograd.recording import parents_of_pair, record
from ttml.autograd.tensor import Tensor
from ttml.device.kernels import special
from ttml.device.kernels.forms import Form
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, FLOATS
from ttml.device.numerics.hardware import functions, tt_train
from ttml.device.ops import elementwise
from ttml.device.ops import elementwise as kernels
from ttml.device.ops.casts import check_overflow, same_signedness
from ttml.ops import logic
from ttml.ops.operands import Operand, Raw, pair, promote_scalar, raw
from ttml.ops.pointwise import pointwise

_GREATEST_FLOAT32, _GREATEST_BFLOAT16 = (2 - 2**-23) * 2.0**127, (2 - 2**-7) * 2.0**127
_LITERAL_EXPONENTS = {-2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0}  # common enough for code without a logarithm

# Arithmetic. These promote integers and check them for overflow, so each is a function around its kernel.

_SUB = Differentiable(kernels.subtract, a=None, b=elementwise.neg)
_MUL = Differentiable(
    kernels.multiply,
    a=device.Kernel(lambda grad, b: grad * b, "multiply"),
    b=device.Kernel(lambda grad, a: grad * a, "multiply"),
)
_DIV = Differentiable(kernels.divide, a=device.Kernel(lambda grad, b: grad / b, "divide"))
_FLOOR_DIVIDE = Differentiable(kernels.floor_divide)
_REMAINDER = Differentiable(kernels.remainder, a=None)
_MAXIMUM, _MINIMUM, _POW = map(Differentiable, (kernels.maximum, kernels.minimum, kernels.power))


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input + alpha times other."""
    other = other if alpha == 1 else mul(other, alpha)
    x, y = pair("add", input, other)
    total = kernels.add.binary(x, y)
    if not total.spec.is_float:
        check_overflow("add", total, np.add, x, y)
    return record(Identity, "add", total, parents_of_pair(input, other))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """input - alpha times other."""
    other = other if alpha == 1 else mul(other, alpha)
    x, y = pair("sub", input, other)
    result = _SUB.binary(input, other, x, y)
    if not result.value.spec.is_float:
        check_overflow("sub", result.value, np.subtract, x, y)
    return result


def mul(input: Operand, other: Operand) -> Tensor:
    """The product of each pair."""
    x, y = pair("mul", input, other)
    result = _MUL.binary(input, other, x, y)
    if not result.value.spec.is_float:
        check_overflow("mul", result.value, np.multiply, x, y)
    return result


def div(input: Operand, other: Operand) -> Tensor:
    """True division: integers give float32."""
    x, y = pair("div", input, float(other) if type(other) is int else other)  # it need not fit an integer input's dtype
    return _DIV.binary(input, other, x, y)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The greater of each pair. A tie halves the gradient."""
    return _MAXIMUM.binary(input, other, *same_signedness(*pair("maximum", input, other)))


def minimum(input: Operand, other: Operand) -> Tensor:
    """The lesser of each pair. A tie halves the gradient."""
    return _MINIMUM.binary(input, other, *same_signedness(*pair("minimum", input, other)))


def _is_float(x: Raw) -> bool:
    return x.spec.dtype in FLOATS if isinstance(x, device.Tensor) else isinstance(x, float)


def _dividing(op: str, input: Operand, other: Operand) -> tuple[Raw, Raw]:
    x, y = pair(op, input, other)
    if not (_is_float(x) or _is_float(y)):
        kernels.check_divisor(op, y)
    return x, y


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """Division rounded down, as Python's `//`."""
    values = _dividing("floor_divide", input, other)
    result = _FLOOR_DIVIDE((input, other), values)
    check_overflow("floor_divide", result.value, np.divide, *values)  # which fits just when its floor does
    return result


def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder with the divisor's sign, as Python's `%`."""
    return _REMAINDER((input, other), _dividing("remainder", input, other))


def _raised(x: Block, exponent: float) -> Block:
    x = as_float(x)
    if exponent < 0:
        return 1 / _raised(x, -exponent)
    whole = x ** int(exponent) if exponent >= 1 else 1
    return whole * np.sqrt(x) if exponent % 1 else whole


@functools.cache
def _literal_power(exponent: float) -> Differentiable:
    kernel = device.Kernel(lambda x: _raised(x, exponent), "literal_power")
    return Differentiable(kernel, x=lambda grad, x: grad * (exponent * _raised(x, exponent - 1)))


def pow(input: Operand, exponent: Operand) -> Tensor:
    """input to the power of exponent."""
    x, y = pair("pow", input, exponent)
    if isinstance(x, device.Tensor) and isinstance(y, float) and y in _LITERAL_EXPONENTS:
        return _literal_power(y).unary(input, x)
    if isinstance(y, int) and y < 0:
        raise ValueError(f"pow: integers have no negative power such as {y}; write {float(y)}")
    result = _POW.binary(input, exponent, x, y)
    check_overflow("pow", result.value, np.power, x, y)
    return result


def square(input: Operand) -> Tensor:
    """Each element times itself."""
    return pow(input, 2)


@pointwise(exact=np.negative, input=elementwise.neg)
def neg(input: Block) -> Block:
    """Minus each element."""
    return -input


@pointwise(exact=np.absolute)
def abs(input: Block) -> Block:
    """The absolute value."""
    return np.absolute(input)


@pointwise(input=lambda grad, weight: grad * (1 - weight), end=lambda grad, weight: grad * weight)
def lerp(input: Block, end: Block, weight: Block) -> Block:
    """input + weight times (end - input)."""
    gap = as_float(end) - input  # measured from the nearer end, so that both ends are exact
    return np.where(weight < 0.5, input + weight * gap, end - gap * (1 - weight))


@pointwise(input=None)
def addcmul(input: Block, tensor1: Block, tensor2: Block, *, value: float = 1) -> Block:
    """input + value times tensor1 times tensor2, as floats."""
    return input + value * tensor1 * tensor2


@pointwise(input=None)
def addcdiv(input: Block, tensor1: Block, tensor2: Block, *, value: float = 1) -> Block:
    """input + value times tensor1 over tensor2."""
    return input + value * tensor1 / tensor2


# Powers, logarithms and waves. A gradient from the result saves work, and keeps no input alive.


@pointwise(input=lambda grad, result: grad * result, hardware=Form(functions.exp))
def exp(input: Block) -> Block:
    """The exponential."""
    return np.exp(input)


@pointwise()
def expm1(input: Block) -> Block:
    """exp(x) - 1, exact near zero."""
    return np.expm1(input)


@pointwise(hardware=Form(functions.log))
def log(input: Block) -> Block:
    """The natural logarithm."""
    return np.log(input)


@pointwise()
def log2(input: Block) -> Block:
    """The logarithm to base 2."""
    return np.log2(input)


@pointwise()
def log10(input: Block) -> Block:
    """The logarithm to base 10."""
    return np.log10(input)


@pointwise()
def log1p(input: Block) -> Block:
    """log(1 + x), exact near zero."""
    return np.log1p(input)


@pointwise(input=lambda grad, result: grad / (2 * result), hardware=Form(functions.sqrt))
def sqrt(input: Block) -> Block:
    """The square root."""
    return np.sqrt(input)


@pointwise(input=lambda grad, result: -0.5 * grad * result**3, hardware=Form(functions.rsqrt))
def rsqrt(input: Block) -> Block:
    """One over the square root."""
    return 1 / np.sqrt(input)


@pointwise(input=lambda grad, result: -grad * (result * result), hardware=Form(functions.reciprocal))
def reciprocal(input: Block) -> Block:
    """One over each element."""
    return 1.0 / input


@pointwise()
def sin(input: Block) -> Block:
    """The sine."""
    return np.sin(input)


@pointwise()
def cos(input: Block) -> Block:
    """The cosine."""
    return np.cos(input)


@pointwise(input=lambda grad, result: grad * (1 - result * result), hardware=Form(functions.tanh))
def tanh(input: Block) -> Block:
    """The hyperbolic tangent."""
    return np.tanh(input)


@pointwise(input=lambda grad, input: grad * np.exp(-input * input) * (2 / math.sqrt(math.pi)))
def erf(input: Block) -> Block:
    """The error function."""
    return special.erf(as_float(input))


# Rounding and limits


def _flat(grad: Block) -> Block:
    return np.zeros_like(grad)


@pointwise(input=_flat)
def sign(input: Block) -> Block:
    """-1, 0 or 1."""
    return np.sign(input)


@pointwise(input=_flat)
def floor(input: Block) -> Block:
    """Round down."""
    return np.floor(input) if input.dtype.kind == "f" else input


@pointwise(input=_flat)
def ceil(input: Block) -> Block:
    """Round up."""
    return np.ceil(input) if input.dtype.kind == "f" else input


@pointwise(input=_flat)
def round(input: Block) -> Block:
    """Round to the nearest whole number, ties to even."""
    return np.rint(input) if input.dtype.kind == "f" else input


@Differentiable
@device.Kernel
def _nan_to_num(x: Block, nan: Block, highest: Block, lowest: Block) -> Block:
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, highest, lowest), x))


def nan_to_num(input: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the dtype's extremes."""
    x = raw("nan_to_num", input)
    if not x.spec.is_float:
        return Tensor(x)
    extreme = _GREATEST_FLOAT32 if x.spec.dtype is FLOAT32 else _GREATEST_BFLOAT16
    ends = float(extreme if posinf is None else posinf), float(-extreme if neginf is None else neginf)
    return _nan_to_num((input, None, None, None), (x, float(nan), *ends))


def _clamp_gradient(grad: Block, x: Block, low: Block, high: Block) -> Block:
    """It passes at both ends."""
    grad = grad if low is None else np.where(x >= low, grad, 0)
    return grad if high is None else np.where(x <= high, grad, 0)


_CLAMP = Differentiable(elementwise.clamp, x=_clamp_gradient)


def clamp(input: Operand, min: "Operand | None" = None, max: "Operand | None" = None) -> Tensor:
    """Limit to [min, max], each a number, a tensor or None."""
    if min is None and max is None:
        raise ValueError("clamp: min and max are both None; give at least one")
    if (min is None or isinstance(min, (float, int))) and (max is None or isinstance(max, (float, int))):
        x = raw("clamp", input)
        return _CLAMP((input, None, None), (x, promote_scalar("clamp", x, min), promote_scalar("clamp", x, max)))
    result: Any = input
    for bound, beyond in (min, logic.lt), (max, logic.gt):
        if bound is not None:
            result = logic.where(beyond(result, bound) | logic.isnan(bound), bound, result)
    return cast(Tensor, result)


# Activations


@pointwise(input=lambda grad, result: np.where(result > 0, grad, 0))
def relu(input: Block) -> Block:
    """max(x, 0)."""
    return np.maximum(input, 0)


@pointwise()
def leaky_relu(input: Block, negative_slope: float = 0.01) -> Block:
    """x above zero, and negative_slope times x elsewhere."""
    return np.where(input > 0, input, input * negative_slope)


@pointwise()
def elu(input: Block, alpha: float = 1.0) -> Block:
    """x above zero, and alpha times (exp(x) - 1) elsewhere."""
    return np.where(input > 0, input, alpha * np.expm1(input))


@pointwise(input=lambda grad, result: grad * (result * (1 - result)), hardware=Form(functions.sigmoid))
def sigmoid(input: Block) -> Block:
    """1 / (1 + exp(-x))."""
    return special.sigmoid(input)


@pointwise(hardware=Form(functions.silu, gradients=tt_train.silu_backward))
def silu(input: Block) -> Block:
    """x times sigmoid(x)."""
    return special.silu(input)


COMPOSITE_SILU = Differentiable(device.Kernel(special.silu, hardware=Form(functions.silu, functions.silu_backward)))
"""`silu`, but with ttnn's gradient on the card and not tt-train's own."""


def _softplus_gradient(grad: Block, input: Block, beta: Block, threshold: Block) -> Block:
    return np.where(input * beta > threshold, grad, grad * special.sigmoid(input * beta))


@pointwise(input=_softplus_gradient)
def softplus(input: Block, beta: float = 1.0, threshold: float = 20.0) -> Block:
    """log(1 + exp(beta x)) / beta, or x once beta x passes the threshold."""
    scaled = as_float(input) * beta
    smooth = np.maximum(scaled, 0) + np.log1p(np.exp(-np.absolute(scaled)))
    return np.where(scaled > threshold, input, smooth * (1 / beta))


def logsigmoid(input: Operand) -> Tensor:
    """The logarithm of the sigmoid, without overflow."""
    return softplus(input, -1.0, math.inf)


def _gelu_gradient(grad: Block, x: Block) -> Block:
    density = np.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return grad * (special.normal_cdf(x) + x * density)


_GELU_FORMS = {
    "none": Differentiable(
        device.Kernel(special.gelu, hardware=Form(functions.gelu)),
        x=device.Kernel(_gelu_gradient, "gelu_backward", hardware=Form(functions.gelu_backward)),
    ),
    "tanh": Differentiable(device.Kernel(special.tanh_gelu)),
}


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """GELU, in its erf form or with approximate="tanh"."""
    if approximate not in _GELU_FORMS:
        raise ValueError(f"gelu: approximate is {approximate!r}; use 'none' or 'tanh'")
    return _GELU_FORMS[approximate].unary(input, raw("gelu", input))


if not TYPE_CHECKING:  # so that declaring an op is enough to export it
    __all__ = [name for name, each in vars().items() if getattr(each, "__module__", 0) == __name__ and name[0] != "_"]
