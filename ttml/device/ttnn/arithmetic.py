"""ttnn's ops that compute."""

import math
from collections.abc import Callable
from dataclasses import replace

from ttml.device import settings
from ttml.device.card.cards import Grid
from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import UINT32, DataType
from ttml.device.ops import binary, copies, ordering, reductions, unary, views
from ttml.device.ops import matmul as products
from ttml.device.ops import softmax as softmaxes
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.strides import Dims
from ttml.device.ttnn.calling import ttnn_op

Op = Callable[..., Tensor]


def _unary(name: str, kernel: Op) -> Op:
    def op(tensor: Tensor, *, fast_and_approximate_mode: bool = False) -> Tensor:
        return kernel(tensor)

    op.__name__ = name
    return ttnn_op(op)


def _binary(name: str, kernel: Op, compares: bool = False) -> Op:
    """A comparison gives ones and zeros in `a`'s dtype."""

    def op(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
        return kernel(a, b, dtype=dtype or (a.dtype if compares else None))

    op.__name__ = name
    return ttnn_op(op)


def _reduction(name: str, reduce: Op) -> Op:
    def op(tensor: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return reduce(tensor, dim, keepdim)

    op.__name__ = name
    return ttnn_op(op)


abs = _unary("abs", unary.absolute)
neg = _unary("neg", unary.neg)
sign = _unary("sign", unary.sign)
exp = _unary("exp", unary.exp)
log = _unary("log", unary.log)
sqrt = _unary("sqrt", unary.sqrt)
rsqrt = _unary("rsqrt", unary.rsqrt)
reciprocal = _unary("reciprocal", unary.reciprocal)
sin = _unary("sin", unary.sin)
cos = _unary("cos", unary.cos)
tanh = _unary("tanh", unary.tanh)
sigmoid = _unary("sigmoid", unary.sigmoid)
relu = _unary("relu", unary.relu)
silu = _unary("silu", unary.silu)
gelu = _unary("gelu", unary.gelu)

add = _binary("add", binary.add)
subtract = _binary("subtract", binary.subtract)
divide = _binary("divide", binary.divide)
pow = _binary("pow", binary.power)
maximum = _binary("maximum", binary.maximum)
minimum = _binary("minimum", binary.minimum)
eq = _binary("eq", binary.eq, compares=True)
ne = _binary("ne", binary.ne, compares=True)
lt = _binary("lt", binary.lt, compares=True)
le = _binary("le", binary.le, compares=True)
gt = _binary("gt", binary.gt, compares=True)
ge = _binary("ge", binary.ge, compares=True)

sum = _reduction("sum", reductions.sum)
mean = _reduction("mean", reductions.mean)
max = _reduction("max", reductions.amax)
min = _reduction("min", reductions.amin)


@ttnn_op
def multiply(
    a: Tensor, b: Tensor | float, *, dtype: DataType | None = None, fast_and_approximate_mode: bool = False
) -> Tensor:
    """The fast mode runs on the matrix engine, which only `hardware` numerics tell apart."""
    chosen = settings.current()
    if fast_and_approximate_mode and chosen.numerics == "hardware":
        with settings.configure(compute=replace(chosen.compute, math_approx_mode=True)):
            return binary.multiply(a, b, dtype=dtype)
    return binary.multiply(a, b, dtype=dtype)


sub, mul, div = subtract, multiply, divide


@ttnn_op
def clamp(tensor: Tensor, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return unary.clamp(tensor, min, max)


@ttnn_op
def where(condition: Tensor, true_value: Tensor | float, false_value: Tensor | float) -> Tensor:
    return binary.where(condition, true_value, false_value)


@ttnn_op
def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    bias: Tensor | None = None,
    dtype: DataType | None = None,
    compute_kernel_config: ComputeKernelConfig | None = None,
    core_grid: Grid | None = None,
) -> Tensor:
    """`a @ b + bias`, rounded once, with the batch axes broadcast. `core_grid` changes no value, and is not used."""
    config = compute_kernel_config or products.ttnn_default(a, b)
    return products.matmul(a, b, transpose_a, transpose_b, bias=bias, dtype=dtype, compute_kernel_config=config)


linear = matmul


@ttnn_op
def softmax(tensor: Tensor, dim: int = -1, *, numeric_stable: bool = True) -> Tensor:
    return softmaxes.along(softmaxes.softmax, dim, tensor)


@ttnn_op
def moreh_softmax_backward(output: Tensor, output_grad: Tensor, dim: int) -> Tensor:
    return softmaxes.along(softmaxes.softmax_backward, dim, output_grad, output)


@ttnn_op
def argmax(tensor: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """UINT32 places, in row-major layout."""
    return views.to_layout(copies.typecast(ordering.argmax(tensor, dim, keepdim), UINT32), ROW_MAJOR)


@ttnn_op
def topk(
    tensor: Tensor, k: int = 32, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The values, always in order, and their UINT32 places."""
    values, places = ordering.topk(tensor, k, dim, largest)
    return values, copies.typecast(places, UINT32)
