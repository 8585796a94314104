"""Matrix products, and the operands of a linear layer."""

import math
from dataclasses import replace

import numpy as np

from ttml.device import settings
from ttml.device.kernels.exact_matmul import ExactMatmulJob
from ttml.device.kernels.fidelity import MaskedMatmulJob
from ttml.device.kernels.jobs import MatmulJob, Plan
from ttml.device.kernels.lower import working_float
from ttml.device.numerics import rounding
from ttml.device.numerics.compute import TTNN_MATMUL, ComputeKernelConfig, MathFidelity
from ttml.device.numerics.dtypes import BFLOAT16, BLOCK_FLOATS, BOOL, FLOAT32, INT32, Array, DataType, promote
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.layer_checks import require_floats, require_vectors, trailing
from ttml.device.ops.transfer import check_fits, extremes
from ttml.device.ops.views import reshaped_spec, view_reshape
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.layout import TILE
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes


def autocast(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The operands as a product reads them: float32 beside a narrower float is rounded to bfloat16."""
    left, right = a.spec.dtype, b.spec.dtype
    if left is right or FLOAT32 not in (left, right) or not (left.is_floating_point and right.is_floating_point):
        return a, b
    if settings.current().numerics == "hardware":  # the matrix engine truncates it instead
        return a, b
    return (typecast(a, BFLOAT16), b) if left is FLOAT32 else (a, typecast(b, BFLOAT16))


def as_weight(weight: Tensor) -> Tensor:
    """A layer's weight in the `weight_dtype` that is set for the whole model, if one is."""
    dtype = settings.current().weight_dtype
    return weight if dtype is None else typecast(weight, dtype)


def ttnn_default(a: Tensor, b: Tensor) -> ComputeKernelConfig | None:
    """The configuration for a product that is called as ttnn's, with none given."""
    known = settings.current().numerics == "hardware" and a.spec.dtype is b.spec.dtype is BFLOAT16
    return TTNN_MATMUL if known else None


def _product_dtype(a: DataType, b: DataType) -> DataType:
    return BFLOAT16 if a is not b and FLOAT32 in (a, b) else promote(a, b)


def _job_type(config: ComputeKernelConfig) -> type[MatmulJob]:
    numerics = settings.current().numerics
    if numerics == "hardware":
        return ExactMatmulJob
    return MatmulJob if numerics == "float64" or config.math_fidelity is MathFidelity.HiFi4 else MaskedMatmulJob


def is_plain_product() -> bool:
    """Whether a layer's product imitates none of the card's arithmetic, so that another formula may stand for it."""
    return _job_type(settings.current().compute) is MatmulJob and settings.current().weight_dtype is None


def _product_shape(left: Sizes, right: Sizes) -> Sizes:
    if left[-1] != right[-2]:
        raise ValueError(f"matmul: shapes {left} and {right} do not multiply: {left[-1]} is not {right[-2]}")
    return *broadcast_shapes(f"matmul of {left} and {right}", left[:-2], right[:-2]), left[-2], right[-1]


def _factors(a: Spec, b: Spec, transpose_a: bool, transpose_b: bool) -> tuple[Spec, Spec]:
    if min(len(a.shape), len(b.shape)) < 2:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} must both have rank 2 or more")
    return a.transposed() if transpose_a else a, b.transposed() if transpose_b else b


@settings.planner
def _plan(
    a: Spec,
    b: Spec,
    transpose_a: bool,
    transpose_b: bool,
    bias: Spec | None,
    dtype: DataType | None,
    out: Spec | None,
    config: ComputeKernelConfig | None,
) -> Plan:
    left, right = _factors(a, b, transpose_a, transpose_b)
    if not (a.dtype.is_floating_point and b.dtype.is_floating_point):
        raise TypeError(f"matmul: dtypes {a.dtype.name} and {b.dtype.name} must both be floats; cast them first")
    shape = _product_shape(left.shape, right.shape)
    dtype = dtype or _product_dtype(a.dtype, b.dtype)
    out = out or make_spec(shape, dtype, TILE if dtype in BLOCK_FLOATS else a.layout, a.place)
    if out.shape != shape:
        raise ValueError(f"matmul: a product of shape {shape} does not fit {out.shape}")
    if bias and broadcast_shapes("matmul's bias", shape, bias.shape) != shape:
        raise ValueError(f"matmul: a bias of shape {bias.shape} does not broadcast to the product's {shape}")
    inputs = (a, b, bias) if bias else (a, b)
    config = config or settings.current().compute
    job = _job_type(config)(
        left.expanded((*shape[:-2], *left.shape[-2:])),
        right.expanded((*shape[:-2], *right.shape[-2:])),
        bias and bias.expanded(shape),
        out,
        rounding.packer(settings.current().numerics, out.dtype, all(spec.dtype is not FLOAT32 for spec in inputs)),
        working_float(),
        config,
    )
    return Plan("matmul", job, inputs, (out,), shape, config.fp32_dest_acc_en)


def plan_product(a: Spec, b: Spec, transpose_a: bool, transpose_b: bool) -> Plan:
    """That of a plain `matmul` of one dtype, whose operands are (a, b, None)."""
    return _plan(a, b, transpose_a, transpose_b, None, None, None, None)


def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    bias: Tensor | None = None,
    dtype: DataType | None = None,
    out: Tensor | None = None,
    compute_kernel_config: ComputeKernelConfig | None = None,
) -> Tensor:
    """`a @ b + bias`, rounded once, with batch axes broadcast. To accumulate, give one tensor as `bias` and `out`."""
    if a.spec.dtype is not b.spec.dtype:
        a, b = autocast(a, b)
    added, into = None if bias is None else bias.spec, None if out is None else out.spec
    program = _plan(a.spec, b.spec, transpose_a, transpose_b, added, dtype, into, compute_kernel_config)
    return launch(program, (a, b, bias), None if out is None else (out,))[0]


def _integer_matmul(a: Array, b: Array, dtype: DataType, out: Array) -> None:
    """In the quickest type that holds every partial sum."""
    reach = a.shape[-1] * math.prod(max(map(abs, extremes(each)), default=0) for each in (a, b))
    exact = np.float64 if reach < 2**53 else np.int64 if reach < 2**63 else object
    sums = a.astype(exact) @ b.astype(exact)
    check_fits("matmul", sums, dtype)
    out[...] = sums


def integer_matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    """Exact, and on the host: the matrix engine takes only floats. A sum that does not fit raises."""
    left, right = _factors(a.spec, b.spec, transpose_a, transpose_b)
    dtype = INT32 if a.dtype is b.dtype is BOOL else promote(a.dtype, b.dtype)
    operands = view_of(a, left), view_of(b, right), dtype
    return run_on_host(_integer_matmul, operands, make_spec(_product_shape(left.shape, right.shape), dtype))[0]


@settings.planner
def _plan_outer(a: Spec, b: Spec, dtype: DataType | None) -> Plan | None:
    """None if the leading axes of either cannot be walked as one."""
    rows_of_a, rows_of_b = (reshaped_spec(each, (math.prod(each.shape[:-1]), each.shape[-1])) for each in (a, b))
    if not (rows_of_a and rows_of_b):
        return None
    return replace(_plan(rows_of_a, rows_of_b, True, False, None, dtype, None, None), inputs=(a, b))


def summed_outer(a: Tensor, b: Tensor, dtype: DataType | None = None) -> Tensor:
    """The outer products of matching rows, summed over every leading axis: a shared weight's gradient."""
    if a.spec.dtype is not b.spec.dtype:
        a, b = autocast(a, b)
    if program := _plan_outer(a.spec, b.spec, dtype):
        return launch(program, (a, b, None))[0]
    rows_of_a, rows_of_b = (view_reshape(each, (math.prod(each.shape[:-1]), each.shape[-1])) for each in (a, b))
    return summed_outer(rows_of_a, rows_of_b, dtype)


@planner
def _plan_linear(x: Spec, weight: Spec, bias: Spec | None) -> tuple[Spec, Spec | None]:
    require_floats("linear", input=x, weight=weight)
    matrix = trailing("linear", "weight", weight, 2)
    if x.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            f"linear: the input {x.shape} and the weight {weight.shape} must end in the same size, {matrix.shape[1]}"
        )
    require_vectors("linear", matrix.shape[0], bias=bias)
    return matrix, bias and bias.view(matrix.shape[:1], bias.strides[-1:] or (0,))


@planner
def plan_linear(x: Spec, weight: Spec, bias: Spec | None) -> tuple[Plan, Spec] | None:
    """The product of `linear_operands` and the spec of their weight, unless one of them must be cast."""
    matrix, vector = _plan_linear(x, weight, bias)
    if len(x.shape) < 2 or x.dtype is not weight.dtype or settings.current().weight_dtype not in (None, x.dtype):
        return None
    return _plan(x, matrix, False, True, vector, None, None, None), matrix


def linear_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checked, in the dtype of the product, and without the parameters' leading ones, so that `x` sets the rank."""
    matrix, vector = _plan_linear(x.spec, weight.spec, bias.spec if bias else None)
    x, weight = autocast(x, as_weight(Tensor(matrix, weight.buffer, weight.offset)))
    return x, weight, Tensor(vector, bias.buffer, bias.offset) if bias and vector else None
