"""ttnn's ops that compute."""

from dataclasses import replace

from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import UINT32, DataType
from ttml.device.ops import binary, copies, ordering, reductions, views
from ttml.device.ops import matmul as products
from ttml.device.runtime import settings
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.strides import Dims
from ttml.device.ttnn.calling import ttnn_op


@ttnn_op
def add(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
    return binary.add(a, b, dtype=dtype)


@ttnn_op
def subtract(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
    return binary.subtract(a, b, dtype=dtype)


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


@ttnn_op
def divide(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
    return binary.divide(a, b, dtype=dtype)


@ttnn_op
def lt(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
    """Ones and zeros in `a`'s dtype, as all of ttnn's comparisons give."""
    return binary.lt(a, b, dtype=dtype or a.dtype)


@ttnn_op
def ge(a: Tensor, b: Tensor | float, *, dtype: DataType | None = None) -> Tensor:
    return binary.ge(a, b, dtype=dtype or a.dtype)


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
) -> Tensor:
    """`a @ b + bias`, rounded once, with the batch axes broadcast."""
    config = compute_kernel_config or products.ttnn_default(a, b)
    return products.matmul(a, b, transpose_a, transpose_b, bias=bias, dtype=dtype, compute_kernel_config=config)


linear = matmul


@ttnn_op
def sum(tensor: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return reductions.sum(tensor, dim, keepdim)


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
