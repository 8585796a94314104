"""Gather and scatter: reading, writing and combining elements at the places that an index names along one axis."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Engine, Executable, GatherJob, IndexCheck, Job, Plan, ScatterJob, scratch
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, FLOAT32, FLOATS, INT32, Array, DataType
from ttml.device.ops.copies import copy, plan_typecast, typecast
from ttml.device.ops.creation import full, plan_fill
from ttml.device.ops.elementwise import add
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.ops.transfer import check_fits
from ttml.device.ops.views import pick
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, cell_numbers, normalize_dim


def plan_move(name: str, job: Job, inputs: tuple[Spec, ...], out: Spec) -> Plan:
    return Plan(name, job, inputs, (out,), out.shape, out.dtype is FLOAT32)


@dataclass(frozen=True)
class _SumsJob:
    """Starts the sums from zero, and rounds them once. Wider sums exist only on the host."""

    adding: ScatterJob
    dtype: DataType

    def compile(self, engine: Engine) -> Executable:
        wide = self.adding.out
        clear, add = (
            plan_fill(wide.shape, int, wide.dtype, wide.layout).job.compile(engine),
            self.adding.compile(engine),
        )
        narrow = None if self.dtype is wide.dtype else plan_typecast(wide, self.dtype).job.compile(engine)

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            sums = (scratch(wide),) if narrow else outputs
            clear((0,), sums)
            add(operands, sums)
            if narrow:
                narrow(sums, outputs)

        return run


@planner
def plan_sums(name: str, values: Spec, index: Spec, axis: int, shape: Sizes, dtype: DataType) -> Plan:
    wide, out = (make_spec(shape, each, values.layout) for each in (FLOAT32 if dtype in FLOATS else INT32, dtype))
    adding = ScatterJob(values, index.expanded(values.shape), wide, axis, "add", wraps=True)
    return Plan(name, _SumsJob(adding, dtype), (values, index), (out,), shape, True)


def add_at(name: str, values: Tensor, index: Tensor, axis: int, shape: Sizes, dtype: DataType) -> Tensor:
    """Zeros of `shape`, plus each of `values` at its own place, except that `index` gives the place along `axis`.

    The caller has checked the index, which broadcasts to the values and may count from the end.
    """
    return launch(plan_sums(name, values.spec, index.spec, axis, tuple(shape), dtype), (values, index))[0]


def require_indices(op: str, spec: Spec) -> None:
    if spec.dtype in FLOATS:
        raise TypeError(f"{op}: the indices are {spec.dtype.name}; give integers, or cast them with .to(ttml.int32)")


def apart(operand: Tensor, out: Tensor) -> Tensor:
    """`operand`, copied if a write to `out` could change it before it is read."""
    return copy(operand) if operand.buffer is out.buffer else operand


@planner
def _gather_axis(op: str, shape: Sizes, dim: int, index: Spec) -> int:
    require_indices(op, index)
    axis = normalize_dim(op, dim, len(shape))
    sizes = enumerate(zip(index.shape, shape, strict=False))
    if len(index.shape) != len(shape) or any(used > size and number != axis for number, (used, size) in sizes):
        raise ValueError(f"{op}: an index of shape {index.shape} must fit inside shape {shape}, except along dim {dim}")
    return axis


def _places_check(op: str, shape: Sizes, axis: int) -> IndexCheck:
    return functools.partial(check_range, op, "index", count=shape[axis] if shape else 1)


@planner
def plan_gather(values: Spec, dim: int, index: Spec, check: IndexCheck | None) -> Plan:
    """An index that is out of range, if `check` lets it pass, gets any value."""
    axis, out = _gather_axis("gather", values.shape, dim, index), make_spec(index.shape, values.dtype, values.layout)
    job = GatherJob(values.with_an_axis(), index.with_an_axis(), out.with_an_axis(), axis, check)
    return plan_move("gather", job, (values, index), out)


@planner
def _plan_checked_gather(values: Spec, dim: int, index: Spec) -> Plan:
    check = _places_check("gather", values.shape, _gather_axis("gather", values.shape, dim, index))
    return plan_gather(values, dim, index, check)


def gather(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    return launch(_plan_checked_gather(tensor.spec, dim, index.spec), (tensor, index))[0]


def take(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather` by an index that is known to be in range, so that the host need not wait for it."""
    return launch(plan_gather(tensor.spec, dim, index.spec, None), (tensor, index))[0]


def gather_backward(grad: Tensor, dim: int, index: Tensor, shape: Sizes, dtype: DataType | None = None) -> Tensor:
    axis = _gather_axis("scatter_add", shape, dim, index.spec)
    if not shape:
        return typecast(grad, dtype or grad.spec.dtype)
    return add_at("scatter_add", grad, index, axis, shape, dtype or grad.spec.dtype)


def _check_places(op: str, shape: Sizes, axis: int, index: Array) -> None:
    _places_check(op, shape, axis)(index)


def _check_on_host(op: str, shape: Sizes, dim: int, index: Tensor) -> None:
    run_on_host(_check_places, (op, shape, _gather_axis(op, shape, dim, index.spec), index))


@planner
def _plan_scatter(name: str, op: Any, values: Spec, dim: int, index: Spec, out: Spec) -> Plan:
    axis, places = _gather_axis(name, out.shape, dim, index), index.with_an_axis()
    check = _places_check(name, out.shape, axis)
    job = ScatterJob(values.expanded(places.shape), places, out.with_an_axis(), axis, op, check)
    return plan_move(name, job, (values, index), out)


def _scatter_into(name: str, op: str | None, out: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    return launch(_plan_scatter(name, op, values.spec, dim, index.spec, out.spec), (values, index), (out,))[0]


def corner(op: str, src: Tensor, index: Sizes) -> Tensor:
    """The view of `src` that an index of this shape covers."""
    if len(src.shape) != len(index) or any(used > size for used, size in zip(index, src.shape, strict=True)):
        raise ValueError(f"{op}: an index of shape {index} must fit inside src's shape {src.shape}")
    return pick(src, tuple((0, size, 1) for size in index))


def scatter(tensor: Tensor, dim: int, index: Tensor, values: Tensor, overwrite: bool = False) -> Tensor:
    """A copy with `values` where `gather` would read. They have its dtype, and are one number or one for each index.

    With `overwrite` it is `tensor` itself, which no other code may be able to read.
    """
    if not overwrite:
        return _scatter_into("scatter", None, copy(tensor), dim, index, values)
    _check_on_host("scatter", tensor.shape, dim, index)  # before anything is lost
    return _scatter_into("scatter", None, tensor, dim, apart(index, tensor), apart(values, tensor))


def _scatter_add(op: str, x: Array, axis: int, index: Array, values: Array, dtype: DataType, out: Array) -> None:
    _check_places(op, x.shape, axis, index)
    sums = x.astype(np.int64, order="C")
    np.add.at(sums.reshape(-1), cell_numbers(x.shape, axis, index.shape, index), values.astype(np.int64))
    if dtype is BOOL:
        sums = sums != 0
    check_fits(op, sums, dtype)
    out[...] = sums


def scatter_add(tensor: Tensor, dim: int, index: Tensor, values: Tensor, op: str = "scatter_add") -> Tensor:
    """`tensor` plus the transpose of `gather`. Floats are rounded once, and an integer that does not fit raises."""
    shape, dtype = tensor.spec.shape, tensor.spec.dtype
    if dtype is FLOAT32:
        return _scatter_into(op, "add", copy(tensor), dim, index, values)
    if dtype in FLOATS:
        _check_on_host(op, shape, dim, index)
        return add(tensor, gather_backward(values, dim, index, shape, FLOAT32), dtype=dtype)
    axis = _gather_axis(op, shape, dim, index.spec)
    if values.dtype in FLOATS:
        raise TypeError(f"{op}: {values.dtype.name} terms do not fit {dtype.name}; cast one of the two")
    out = make_spec(shape, dtype, tensor.layout)
    return run_on_host(_scatter_add, (op, tensor, axis, index, values, dtype), out)[0]


def _first_places(op: str, shape: Sizes, axis: int, index: Array, out: Array) -> None:
    _check_places(op, shape, axis, index)
    _, first, which = np.unique(cell_numbers(shape, axis, index.shape, index), return_index=True, return_inverse=True)
    out[...] = np.unravel_index(first, index.shape)[axis][which].reshape(index.shape)


def first_places(op: str, shape: Sizes, dim: int, index: Tensor) -> Tensor:
    """For each element of a scatter's `index`, the position along `dim` of the first that names the same place."""
    axis = _gather_axis(op, shape, dim, index.spec)
    return run_on_host(_first_places, (op, shape, axis, index), make_spec(index.shape, INT32))[0]


def scatter_extreme(tensor: Tensor, dim: int, index: Tensor, values: Tensor, extreme: str, own: bool) -> Tensor:
    """The "maximum" or "minimum" of the values that go to each place, and if `own`, of what is there."""
    dtype = tensor.spec.dtype
    out, values = copy(typecast(tensor, FLOAT32) if dtype in FLOATS else tensor), typecast(values, dtype)
    if not own:
        _scatter_into("scatter_reduce", None, out, dim, index, typecast(values, out.dtype))
    return typecast(_scatter_into("scatter_reduce", extreme, out, dim, index, values), dtype)


@Kernel
def _wins(candidate: Block, found: Block) -> Block:
    return (candidate == found) | (candidate != candidate)


@Kernel
def _share(wins: Block, winners: Block) -> Block:
    return np.where(wins, 1 / winners, 0)


@Kernel
def shared(values: Block, share: Block) -> Block:
    return np.where(share > 0, values * share, 0)


def winners_shares(
    x: Tensor, dim: int, index: Tensor, values: Tensor, found: Tensor, own: bool
) -> tuple[Tensor, Tensor]:
    """The part that each element of `x`, and of `values`, has in what `scatter_extreme` found."""
    stays, wins = _wins(x, found, dtype=FLOAT32), _wins(values, take(found, dim, index))
    stays = stays if own else scatter(stays, dim, index, full((), 0.0, FLOAT32))
    winners = scatter_add(stays, dim, index, wins)
    return _share(stays, winners), _share(wins, take(winners, dim, index))
