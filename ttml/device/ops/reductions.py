"""Reductions over any set of axes."""

import math
from dataclasses import replace

from ttml.device.dtypes import FLOAT32, INT32, DataType
from ttml.device.kernel import Kernel
from ttml.device.kernel_plan import plan_kernel
from ttml.device.launch import launch
from ttml.device.program import Program
from ttml.device.settings import planner
from ttml.device.spec import Spec, make_spec
from ttml.device.strides import Dims, Sizes, memory_order, merge_axes, normalize_dims
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block

LONGEST_ROW = 4096  # longer ones are folded, so that cores share the work and sums stay accurate


@Kernel
def _reduce(x: Block, divisor: Block, *, method: str, along: bool, across: bool) -> Block:
    if along:
        x = getattr(x, method)(axis=-1, keepdims=True)
    if across:
        x = getattr(x, method)(axis=0)
    return x if divisor is None else x / divisor


def _fold(size: int) -> int:
    """The longest row, not too short to vectorise, that divides `size`."""
    return next((width for width in range(min(size, LONGEST_ROW), 63, -1) if not size % width), size)


@planner
def _plan(name: str, method: str, x: Spec, dims: Dims, keepdim: bool, dtype: DataType) -> tuple[Program, int | None]:
    axes = normalize_dims(name, dims, len(x.shape))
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
    if along and (width := _fold(sizes[-1])) != sizes[-1]:
        sizes, steps = (*sizes[:-1], sizes[-1] // width, width), (*steps[:-1], steps[-1] * width, steps[-1])
    split = len(outer) if along else len(outer) - 1

    def arranged(groups: Sizes, rows: Sizes) -> Sizes:
        return (*groups[:split], *rows, *groups[split:])[along and outer == (1,) :]

    rows = x.view(arranged(outer, sizes), arranged(strides, steps))
    target = out.view(arranged(outer, (1,) * len(sizes)), arranged(out_strides, (0,) * len(sizes)))
    count = math.prod(sizes) if name == "mean" else None
    options = {"method": method, "along": along, "across": not along or len(sizes) > 1}
    groups = len(rows.shape) - len(sizes) - (not along)
    program = plan_kernel(_reduce.definition, rows, type(count), out=(target,), groups=groups, **options)
    return replace(program, name=name, inputs=(x,), outputs=(out,), extent=x.shape), count


def reduce(name: str, method: str, tensor: Tensor, dim: Dims, keepdim: bool, dtype: DataType) -> Tensor:
    """Apply the array method `method` (sum, prod, max, min, any or all) over `dim`, as the program `name`."""
    program, count = _plan(name, method, tensor.spec, tuple(dim) if isinstance(dim, list) else dim, keepdim, dtype)
    return launch(program, (tensor, count))[0]


def sum(tensor: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DataType | None = None) -> Tensor:
    """Floats accumulate in float32 and are rounded once."""
    dtype = dtype or (tensor.dtype if tensor.dtype.is_floating_point else INT32)
    return reduce("sum", "sum", tensor, dim, keepdim, dtype)


def mean(tensor: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DataType | None = None) -> Tensor:
    dtype = dtype or (tensor.dtype if tensor.dtype.is_floating_point else FLOAT32)
    return reduce("mean", "sum", tensor, dim, keepdim, dtype)
