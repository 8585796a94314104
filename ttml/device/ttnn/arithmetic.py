"""ttnn's ops that compute."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttml.device import settings
from ttml.device.card.cards import Grid
from ttml.device.kernels import special
from ttml.device.kernels.forms import Form
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.compute import TT_TRAIN_SOFTMAX, ComputeKernelConfig, MathFidelity
from ttml.device.numerics.dtypes import UINT32, DataType
from ttml.device.numerics.hardware import Arch, functions
from ttml.device.ops import copies, elementwise, linalg, logic, ordering, reductions, views
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.strides import Dims
from ttml.device.ttnn.calling import ttnn_op

Op = Callable[..., Tensor]


def _unary(name: str, formula: Callable[..., Block], on_card: Callable[..., Block] | None = None) -> Op:
    kernel = Kernel(lambda x: formula(x), name, hardware=on_card and Form(on_card))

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


def _summing(name: str, reduce: Op) -> Op:
    """ttnn's default on Wormhole is HiFi3, which avoids a defect of its float32 DST."""

    def op(
        tensor: Tensor,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        compute_kernel_config: ComputeKernelConfig | None = None,
    ) -> Tensor:
        chosen = settings.current()
        if chosen.numerics != "hardware":
            return reduce(tensor, dim, keepdim)
        default = ComputeKernelConfig(
            MathFidelity.HiFi3 if chosen.chip.arch is Arch.WORMHOLE_B0 else MathFidelity.HiFi4
        )
        with settings.configure(compute=compute_kernel_config or default):
            return reduce(tensor, dim, keepdim)

    op.__name__ = name
    return ttnn_op(op)


abs = _unary("abs", np.absolute)
neg = _unary("neg", np.negative)
sign = _unary("sign", np.sign)
exp = _unary("exp", np.exp, functions.exp)
log = _unary("log", np.log, functions.log)
sqrt = _unary("sqrt", np.sqrt, functions.sqrt)
rsqrt = _unary("rsqrt", lambda x: 1 / np.sqrt(x), functions.rsqrt)
reciprocal = _unary("reciprocal", np.reciprocal, functions.reciprocal)
sin = _unary("sin", np.sin)
cos = _unary("cos", np.cos)
tanh = _unary("tanh", np.tanh, functions.tanh)
sigmoid = _unary("sigmoid", special.sigmoid, functions.sigmoid)
relu = _unary("relu", lambda x: np.maximum(x, 0))
silu = _unary("silu", special.silu, functions.silu)
gelu = _unary("gelu", special.gelu, functions.gelu)

add = _binary("add", elementwise.add)
subtract = _binary("subtract", elementwise.subtract)
divide = _binary("divide", elementwise.divide)
pow = _binary("pow", elementwise.power)
maximum = _binary("maximum", elementwise.maximum)
minimum = _binary("minimum", elementwise.minimum)
eq = _binary("eq", logic.eq, compares=True)
ne = _binary("ne", logic.ne, compares=True)
lt = _binary("lt", logic.lt, compares=True)
le = _binary("le", logic.le, compares=True)
gt = _binary("gt", logic.gt, compares=True)
ge = _binary("ge", logic.ge, compares=True)

sum = _summing("sum", reductions.sum)
mean = _summing("mean", reductions.mean)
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
            return elementwise.multiply(a, b, dtype=dtype)
    return elementwise.multiply(a, b, dtype=dtype)


sub, mul, div = subtract, multiply, divide


@ttnn_op
def clamp(tensor: Tensor, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return elementwise.clamp(tensor, min, max)


@ttnn_op
def where(condition: Tensor, true_value: Tensor | float, false_value: Tensor | float) -> Tensor:
    return logic.where(condition, true_value, false_value)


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
    config = compute_kernel_config or linalg.ttnn_default(a, b)
    return linalg.matmul(a, b, transpose_a, transpose_b, bias=bias, dtype=dtype, compute_kernel_config=config)


linear = matmul


_float32_softmax = Kernel(reductions.softmax.function)


@ttnn_op
def softmax(
    tensor: Tensor,
    dim: int = -1,
    *,
    numeric_stable: bool = True,
    compute_kernel_config: ComputeKernelConfig | None = None,
) -> Tensor:
    """The card's bits are known for tt-train's configuration alone."""
    known = numeric_stable and compute_kernel_config == TT_TRAIN_SOFTMAX
    return reductions.along(reductions.softmax if known else _float32_softmax, dim, tensor)


@ttnn_op
def moreh_softmax_backward(output: Tensor, output_grad: Tensor, dim: int) -> Tensor:
    return reductions.along(reductions.softmax_backward, dim, output_grad, output)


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
