"""Reductions over any set of axes, the steps around those that take several passes, softmax and running sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ttml.device.engines.numpy.scans import accumulate
from ttml.device.kernels.exact_sums import ExactSoftmaxJob, sum_form
from ttml.device.kernels.forms import Form, with_job
from ttml.device.kernels.jobs import Plan, ScanJob
from ttml.device.kernels.lower import plan_kernel
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, FLOAT32, FLOATS, INT32, UINT8, Array, DataType
from ttml.device.ops import logic
from ttml.device.ops.copies import copy, typecast
from ttml.device.ops.elementwise import add
from ttml.device.ops.host import run_on_host
from ttml.device.ops.transfer import check_fits
from ttml.device.ops.views import slice_dim, transpose
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Dims, Sizes, memory_order, merge_axes, normalize_dim, normalize_dims

LONGEST_ROW = 4096  # longer ones are folded, so that cores share the work and sums stay accurate
SCATTERED_ROWS = 1 << 16  # elements: fewer stay in the cache however they lie


@Kernel
def _reduce(x: Block, divisor: Block, *, method: str, along: bool, across: bool) -> Block:
    if method == "norm":
        return np.sqrt(_reduce.function(np.square(as_float(x)), None, method="sum", along=along, across=across))
    x = x if divisor is None else as_float(x)
    if along:
        x = getattr(x, method)(axis=-1, keepdims=True)
    if across:
        x = getattr(x, method)(axis=0)
    return x if divisor is None else x / divisor


def folded_width(size: int) -> int:
    """The longest row, not too short to vectorise, that divides `size`."""
    return next((width for width in range(min(size, LONGEST_ROW), 63, -1) if not size % width), size)


class Reduction(NamedTuple):
    axes: Sizes
    kept_shape: Sizes  # the result's, with ones along `axes`
    terms: int  # how many elements lie behind each result


@planner
def describe(name: str, shape: Sizes, dims: Dims) -> Reduction:
    axes = normalize_dims(name, dims, len(shape))
    kept_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return Reduction(axes, kept_shape, math.prod(shape[axis] for axis in axes))


def hashable(dim: Dims) -> Dims:
    return tuple(dim) if isinstance(dim, list) else dim


@planner
def _plan(
    name: str,
    method: str,
    x: Spec,
    dims: Dims,
    keepdim: bool,
    dtype: DataType,
    divided: bool,
    is_gradient: bool = False,
) -> Plan | None:
    """None for a float sum along a very long row that no width divides."""
    axes, _, count = describe(name, x.shape, dims)
    if not count and method in ("max", "min"):
        raise ValueError(f"{name}: shape {x.shape} has no elements along dims {axes}, so there is no {method}imum")
    order = [axis for axis in memory_order(x.strides) if x.shape[axis] != 1]
    kept = [axis for axis in order if axis not in axes]
    left = [axis for axis in range(len(x.shape)) if keepdim or axis not in axes]
    shape = tuple(1 if axis in axes else x.shape[axis] for axis in left)
    nesting = tuple(left.index(axis) for axis in [*(axis for axis in left if axis not in kept), *kept])
    out = make_spec(shape, dtype, x.layout, x.place, nesting)

    # Whichever axes are innermost in memory become the row: either reduced along it, or kept while rows are combined.
    along = bool(order) and order[-1] in axes
    gone = [axis for axis in order if axis in axes]
    sizes, (steps,) = merge_axes([x.shape[axis] for axis in gone], [[x.strides[axis] for axis in gone]])
    into = [out.strides[left.index(axis)] for axis in kept]
    outer, (strides, out_strides) = merge_axes([x.shape[a] for a in kept], [[x.strides[a] for a in kept], into])
    if along and (width := folded_width(sizes[-1])) != sizes[-1]:
        sizes, steps = (*sizes[:-1], sizes[-1] // width, width), (*steps[:-1], steps[-1] * width, steps[-1])
    split = len(outer) if along else len(outer) - 1

    def arranged(groups: Sizes, rows: Sizes) -> Sizes:
        return (*groups[:split], *rows, *groups[split:])[along and outer == (1,) :]

    rows = x.view(arranged(outer, sizes), arranged(strides, steps))
    target = out.view(arranged(outer, (1,) * len(sizes)), arranged(out_strides, (0,) * len(sizes)))
    options: dict[str, Any] = {"method": method, "along": along, "across": not along or len(sizes) > 1}
    groups = len(rows.shape) - len(sizes) - (not along)
    divisor = float if divided else type(None)
    program = plan_kernel(_reduce.definition, rows, divisor, out=(target,), groups=groups, **options)
    program = replace(program, name=name, inputs=(x,), outputs=(out,), extent=x.shape)
    if method not in ("sum", "norm"):
        return program
    exact = with_job(program, sum_form(x.shape, axes, is_gradient)) if method == "sum" else program
    return None if exact is program and along and sizes[-1] > 16 * LONGEST_ROW and dtype in FLOATS else exact


def reduce(
    name: str, method: str, tensor: Tensor, dim: Dims, keepdim: bool, dtype: DataType, divisor: float | None = None
) -> Tensor:
    """Apply the array method `method` (sum, prod, max, min, any or all) over `dim`, as the program `name`."""
    program = _plan(name, method, tensor.spec, hashable(dim), keepdim, dtype, divisor is not None)
    if program is None:
        return _sum_in_two(name, tensor, dim, keepdim, dtype, divisor)
    return launch(program, (tensor, divisor))[0]


def norm(x: Tensor, axes: Sizes, keepdim: bool) -> Tensor | None:
    """The root of the sum of squares, or None where one pass would not be accurate."""
    program = _plan("norm", "norm", x.spec, axes, keepdim, float_dtype(x), False)
    return launch(program, (x, None))[0] if program else None


@Kernel
def norm_backward(grad: Block, x: Block, norm: Block) -> Block:
    return x * np.where(norm == 0, 0, grad / norm)


def sum_gradient(grad: Tensor, axes: Sizes, dtype: DataType) -> Tensor:
    """The sum over the `axes` that an operand was broadcast along, which are kept."""
    program = _plan("sum", "sum", grad.spec, axes, True, dtype, False, True)
    return launch(program, (grad, None))[0] if program else _sum_in_two("sum", grad, axes, True, dtype, None)


def _sum_in_two(name: str, x: Tensor, dim: Dims, keepdim: bool, dtype: DataType, divisor: float | None) -> Tensor:
    """Cut the longest axis into a part that folds and a short rest."""
    axis = max(describe(name, x.shape, hashable(dim)).axes, key=x.shape.__getitem__)
    cut = x.shape[axis] - x.shape[axis] % LONGEST_ROW
    parts = slice_dim(x, axis, 0, cut), slice_dim(x, axis, cut, None)
    head, rest = (reduce(name, "sum", part, dim, keepdim, FLOAT32, divisor) for part in parts)
    return add(head, rest, dtype=dtype)


def _integer_total(x: Array, method: str, axes: Sizes, dtype: DataType, out: Array) -> None:
    total = np.asarray(getattr(x, method)(axes, np.int64 if method == "sum" else np.float64))
    check_fits(method, total, dtype)
    out[...] = total.reshape(out.shape)


def _total(method: str, tensor: Tensor, dim: Dims, keepdim: bool, dtype: DataType | None) -> Tensor:
    spec = tensor.spec
    dtype = dtype or (spec.dtype if spec.dtype in FLOATS else INT32)
    if dtype in FLOATS:
        return reduce(method, method, tensor, dim, keepdim, dtype, None if spec.dtype in FLOATS else 1.0)
    if dtype is BOOL:
        return reduce(method, "any" if method == "sum" else "all", tensor, dim, keepdim, dtype)
    axes, kept_shape, terms = describe(method, spec.shape, hashable(dim))
    if (method, dtype) == ("sum", INT32) and spec.dtype in (BOOL, UINT8) and terms < 2**31 // 255:  # no overflow
        return reduce(method, method, tensor, dim, keepdim, dtype)
    shape = tuple(size for axis, size in enumerate(kept_shape) if keepdim or axis not in axes)
    return run_on_host(_integer_total, (tensor, method, axes, dtype), make_spec(shape, dtype, spec.layout))[0]


def sum(tensor: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DataType | None = None) -> Tensor:
    """Floats accumulate in float32 and are rounded once. Integers give INT32, and raise if that overflows."""
    return _total("sum", tensor, dim, keepdim, dtype)


def prod(tensor: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DataType | None = None) -> Tensor:
    return _total("prod", tensor, dim, keepdim, dtype)


def float_dtype(tensor: Tensor) -> DataType:
    return tensor.spec.dtype if tensor.spec.dtype in FLOATS else FLOAT32


def mean(tensor: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DataType | None = None) -> Tensor:
    terms = describe("mean", tensor.spec.shape, hashable(dim)).terms
    return reduce("mean", "sum", tensor, dim, keepdim, dtype or float_dtype(tensor), float(terms))


def plan_total(name: str, spec: Spec, axes: Sizes, keepdim: bool, dtype: DataType | None) -> Callable[[Tensor], Tensor]:
    """`sum` or `mean`, by `name`, for tensors of one spec."""
    divisor = float(describe(name, spec.shape, axes).terms) if name == "mean" else None
    is_float = spec.is_float and (dtype is None or dtype in FLOATS)
    if is_float and (plan := _plan(name, "sum", spec, axes, keepdim, dtype or spec.dtype, name == "mean")):
        return lambda tensor: launch(plan, (tensor, divisor))[0]
    return partial(mean if name == "mean" else sum, dim=axes, keepdim=keepdim, dtype=dtype)


def amax(tensor: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce("amax", "max", tensor, dim, keepdim, tensor.spec.dtype)


def amin(tensor: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce("amin", "min", tensor, dim, keepdim, tensor.spec.dtype)


@Kernel
def squared_deviation(x: Block, mean: Block) -> Block:
    return (x - mean) ** 2


@Kernel
def variance_backward(grad: Block, x: Block, mean: Block, divisor: Block) -> Block:
    return (x - mean) * (grad * 2 / divisor)


def _finite(peak: Block) -> Block:
    return np.where(np.isinf(peak), 0, as_float(peak))


@Kernel
def shifted_exp(x: Block, peak: Block) -> Block:
    return np.exp(x - _finite(peak))


@Kernel
def shifted_log(total: Block, peak: Block) -> Block:
    return np.log(total) + _finite(peak)


@Kernel
def logsumexp_backward(grad: Block, x: Block, peak: Block, total: Block) -> Block:
    return shifted_exp.function(x, peak) * (grad / total)


@Kernel
def _extreme_backward(grad: Block, x: Block, extreme: Block, ties: Block) -> Block:
    return np.where(x == extreme, grad / ties, 0)


def extreme_backward(grad: Tensor, x: Tensor, extreme: Tensor, axes: Sizes) -> Tensor:
    """Tied maxima or minima share the gradient evenly."""
    ties = sum(logic.eq(x, extreme), axes, keepdim=True)
    return _extreme_backward(grad, x, extreme, ties)


@Kernel
def _without_zeros(x: Block) -> tuple[Block, Block]:
    return np.where(x == 0, 1, x), x == 0


@Kernel
def _prod_backward(grad: Block, x: Block, others: Block, zeros: Block) -> Block:
    return grad * np.where(x == 0, np.where(zeros == 1, others, 0), np.where(zeros == 0, others / x, 0))


def prod_backward(grad: Tensor, x: Tensor, axes: Sizes) -> Tensor:
    """Each element's gradient is the product of the others, so zeros are counted instead of divided by."""
    factors, is_zero = _without_zeros.several(x, dtype=(x.dtype, BOOL))
    others = prod(factors, axes, keepdim=True, dtype=FLOAT32)
    return _prod_backward(grad, x, others, sum(is_zero, axes, keepdim=True), dtype=x.dtype)


_host_copy = on_card.declared_by(on_card.share)(copy)


def as_rows(tensor: Tensor, dim: int) -> Tensor:
    """With `dim` and the last axis swapped. The host copies long rows whose elements would each take a cache line."""
    rows = transpose(tensor, dim, -1)
    spec = rows.spec
    is_scattered = spec.size > SCATTERED_ROWS and spec.shape[-1] >= 64 and spec.strides[-1] >= 16
    return _host_copy(rows) if is_scattered and spec.compact() is spec else rows


def along(kernel: Kernel, dim: int, *operands: Tensor) -> Tensor:
    """Run a row kernel with axis `dim` as its rows."""
    rank = len(operands[0].spec.shape)
    if dim == -1 or normalize_dim(kernel.definition.name, dim, rank) >= rank - 1:
        return kernel(*operands)
    return transpose(kernel(*[as_rows(each, dim) for each in operands]), dim, -1)


def _shifted(x: Block) -> Block:
    x = as_float(x)
    return x - x.max(axis=-1, keepdims=True)


@partial(Kernel, hardware=Form(job=ExactSoftmaxJob))
def softmax(x: Block) -> Block:
    powers = np.exp(_shifted(x))
    return powers * (1 / powers.sum(axis=-1, keepdims=True))


@Kernel
def softmax_backward(grad: Block, result: Block) -> Block:
    return result * (grad - (grad * result).sum(axis=-1, keepdims=True))


@Kernel
def log_softmax(x: Block) -> Block:
    shifted = _shifted(x)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@Kernel
def log_softmax_backward(grad: Block, x: Block) -> Block:
    """From the input: a result rounded to bfloat16 would give each probability an error of several percent."""
    return grad - softmax.function(x) * grad.sum(axis=-1, keepdims=True)


@planner
def _plan_scan(name: str, op: Any, spec: Spec, axis: int, reverse: bool) -> Plan:
    out, shape = make_spec(spec.shape, FLOAT32, spec.layout), spec.shape or (1,)
    job = ScanJob(op, spec.expanded(shape), out.expanded(shape), axis, reverse)
    return Plan(name, job, (spec,), (out,), spec.shape, True)


def scan(name: str, op: str, tensor: Tensor, axis: int, reverse: bool = False) -> Tensor:
    """The running results of "add" or "multiply" on floats, in float32."""
    return launch(_plan_scan(name, op, tensor.spec, axis, reverse), (tensor,))[0]


@planner
def _plan_extremes(name: str, op: Any, spec: Spec, axis: int) -> Plan:
    outputs = tuple(make_spec(spec.shape, dtype, spec.layout) for dtype in (spec.dtype, INT32))
    values, out, places = (each.with_an_axis() for each in (spec, *outputs))
    return Plan(
        name, ScanJob(op, values, out, axis, False, places), (spec,), outputs, spec.shape, spec.dtype is FLOAT32
    )


def running_extremes(name: str, op: str, tensor: Tensor, axis: int) -> Sequence[Tensor]:
    """The "maximum" or "minimum" so far, and where it was last met."""
    return launch(_plan_extremes(name, op, tensor.spec, axis), (tensor,))


def _logcumsumexp(x: Array, axis: int, out: Array) -> None:
    out[...] = np.logaddexp.accumulate(x, axis, np.float64)


def _logcumsumexp_backward(grad: Array, x: Array, y: Array, axis: int, out: Array) -> None:
    """Each sign of the gradient is summed apart, in logarithms."""
    signed = np.stack([grad, -grad], dtype=np.float64)
    logs = np.flip(np.where(signed <= 0, -np.inf, np.log(signed) - y), axis + 1)
    out[...] = np.subtract(*np.exp(x + np.flip(np.logaddexp.accumulate(logs, axis + 1), axis + 1)))


def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    return run_on_host(_logcumsumexp, (x, axis), make_spec(x.shape, FLOAT32, x.layout))[0]


def logcumsumexp_backward(grad: Tensor, x: Tensor, y: Tensor, axis: int) -> Tensor:
    return run_on_host(_logcumsumexp_backward, (grad, x, y, axis), y.spec)[0]


def _cumsum(x: Array, axis: int, reverse: bool, out: Array) -> None:
    """Of integers."""
    x, out = (np.flip(each, axis) if reverse else each for each in np.atleast_1d(x, out))
    sums = np.cumsum(x, axis, np.int64)
    check_fits("cumsum", sums, INT32)
    out[...] = sums


def cumsum(tensor: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """Running sums, from the far end if `reverse`. Each is rounded once."""
    axis = normalize_dim("cumsum", dim, len(tensor.shape))
    if tensor.dtype in FLOATS:
        return typecast(scan("cumsum", "add", tensor, axis, reverse), tensor.dtype)
    return run_on_host(_cumsum, (tensor, axis, reverse), make_spec(tensor.shape, INT32, tensor.layout))[0]


def _cumprod_backward(grad: Array, x: Array, y: Array, axis: int, out: Array) -> None:
    """A product over one of its factors. A first zero takes the products without it, and what follows it nothing."""
    if (zero := x == 0).any():
        first = zero & (np.cumsum(zero, axis) == 1)
        _cumprod_backward(grad, np.where(zero, 1, x), y, axis, out)
        accumulate("add", grad * np.cumprod(np.where(first, 1, x), axis), axis, True, without := np.empty_like(out))
        np.copyto(out, without, where=first)
    else:
        accumulate("add", grad * y, axis, True, out)
        out /= x


def cumprod_backward(grad: Tensor, x: Tensor, y: Tensor, axis: int) -> Tensor:
    return run_on_host(_cumprod_backward, (grad, x, y, axis), y.spec)[0]
