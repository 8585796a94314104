"""Reading, writing and adding up the elements that integer tensors name, and the rows of a table."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttml.device.card.program import COPY, Compute, tile_count, whole_tiles
from ttml.device.kernels.exact_sums import ExactEmbeddingBackwardJob
from ttml.device.kernels.forms import Form, with_job
from ttml.device.kernels.jobs import Engine, Executable, GatherJob, Plan, ScatterJob, scratch
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, FLOAT32, FLOATS, INT32, Array, DataType
from ttml.device.ops.copies import copy, plan_typecast, typecast
from ttml.device.ops.creation import plan_fill
from ttml.device.ops.elementwise import add
from ttml.device.ops.host import check_range, in_range, run_on_host, run_on_host_into
from ttml.device.ops.layer_checks import require_floats, require_integers, trailing
from ttml.device.ops.transfer import check_fits, from_numpy
from ttml.device.ops.views import permute, view_reshape
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import COLUMN, ROW, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR, TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes, cell_numbers, normalize_dim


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
def _plan_sums(name: str, values: Spec, index: Spec, axis: int, shape: Sizes, dtype: DataType) -> Plan:
    sums = functools.partial(make_spec, shape, layout=values.layout)
    adding = ScatterJob(values, index.expanded(values.shape), sums(FLOAT32 if dtype in FLOATS else INT32), axis)
    return Plan(name, _SumsJob(adding, dtype), (values, index), (sums(dtype),), shape, True)


def add_at(name: str, values: Tensor, index: Tensor, axis: int, shape: Sizes, dtype: DataType) -> Tensor:
    """Zeros of `shape`, plus each of `values` at its own place, except that `index` gives the place along `axis`.

    The caller has checked the index, which broadcasts to the values and may count from the end.
    """
    return launch(_plan_sums(name, values.spec, index.spec, axis, tuple(shape), dtype), (values, index))[0]


def _check_integers(op: str, spec: Spec) -> None:
    if spec.dtype in FLOATS:
        raise TypeError(f"{op}: the indices are {spec.dtype.name}; give integers, or cast them with .to(ttml.int32)")


def _checked(op: str, indices: Array, size: int) -> Array:
    """Indices that may count from the end, as ones that do not."""
    if in_range(indices, size):
        return indices
    lowest, highest = int(indices.min()), int(indices.max())
    if lowest < -size or highest >= size:
        culprit = lowest if lowest < -size else highest
        raise IndexError(f"{op}: {culprit} is out of range for an axis of size {size}; use {-size} to {size - 1}")
    return np.where(indices < 0, indices + size, indices)


class Selection(NamedTuple):
    """Index tensors, broadcast together, for some `axes` of a tensor. The other axes are kept whole."""

    axes: Sizes
    indices: Sequence[Tensor]


def _first_axis(axes: Sizes) -> int:
    """As in NumPy and PyTorch, the selected axes take the place of adjacent ones, and otherwise go first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


@planner
def _plan_select(spec: Spec, axes: Sizes, indices: tuple[Spec, ...]) -> Spec:
    for each in indices:
        _check_integers("index", each)
    chosen = broadcast_shapes("index", *(each.shape for each in indices))
    whole = [size for axis, size in enumerate(spec.shape) if axis not in axes]
    first = _first_axis(axes)
    return make_spec((*whole[:first], *chosen, *whole[first:]), spec.dtype, spec.layout)


def _key(shape: Sizes, axes: Sizes, indices: Sequence[Array]) -> tuple[Any, ...]:
    key: list[Any] = [slice(None)] * len(shape)
    for axis, each in zip(axes, indices, strict=True):
        key[axis] = _checked("index", each, shape[axis])
    return tuple(key)


def _index(x: Array, axes: Sizes, *rest: Array) -> None:
    *indices, out = rest
    key = _key(x.shape, axes, indices)
    if len(axes) == 1 and x.dtype == out.dtype and x.flags.c_contiguous and out.size:
        x.take(key[axes[0]], axes[0], out, "clip")  # the checked mode would copy through a buffer
    else:
        out[...] = x[key]


def selected_spec(spec: Spec, selection: Selection) -> Spec:
    return _plan_select(spec, selection.axes, tuple([each.spec for each in selection.indices]))


def select(tensor: Tensor, selection: Selection) -> Tensor:
    spec = selected_spec(tensor.spec, selection)
    return run_on_host(_index, (tensor, selection.axes, *selection.indices), spec)[0]


def _index_put(values: Array, axes: Sizes, *rest: Array) -> None:
    *indices, out = rest
    out[_key(out.shape, axes, indices)] = values


def apart(operand: Tensor, out: Tensor) -> Tensor:
    """`operand`, copied if a write to `out` could change it before it is read."""
    return copy(operand) if operand.buffer is out.buffer else operand


def put_into(out: Tensor, selection: Selection, values: Tensor) -> None:
    """Write `values` at the selection of a tensor that no other code can read. Of repeated indices the last counts."""
    indices = [apart(each, out) for each in selection.indices]
    run_on_host_into(_index_put, (apart(typecast(values, out.dtype), out), selection.axes, *indices), out)


@Kernel
def _joint_index(*indices_and_sizes: Block) -> Block:
    joint = 0
    for index, size in zip(indices_and_sizes[::2], indices_and_sizes[1::2], strict=True):
        index = index.astype(np.int32)
        joint = joint * size + np.where(index < 0, index + size, index)
    return joint


def select_backward(grad: Tensor, selection: Selection, shape: Sizes) -> Tensor:
    """Zeros of `shape` with `grad` added at the selection, whose axes are taken as one."""
    (axes, (index, *more)), first = selection, _first_axis(selection.axes)
    sizes, whole = [shape[axis] for axis in axes], [axis for axis in range(len(shape)) if axis not in axes]
    if more:
        index = _joint_index(*itertools.chain(*zip(selection.indices, sizes, strict=True)), dtype=INT32)
    before, after = [shape[axis] for axis in whole[:first]], [shape[axis] for axis in whole[first:]]
    grad, index = (
        view_reshape(grad, (*before, index.spec.size, *after)),
        view_reshape(index, (index.spec.size, *[1] * len(after))),
    )
    sums = add_at("index_backward", grad, index, first, (*before, math.prod(sizes), *after), grad.spec.dtype)
    if not more:
        return sums
    order = [*whole[:first], *axes, *whole[first:]]
    return permute(view_reshape(sums, (*before, *sizes, *after)), [order.index(axis) for axis in range(len(shape))])


@planner
def _gather_axis(op: str, shape: Sizes, dim: int, index: Spec) -> int:
    _check_integers(op, index)
    axis = normalize_dim(op, dim, len(shape))
    sizes = enumerate(zip(index.shape, shape, strict=False))
    if len(index.shape) != len(shape) or any(used > size and number != axis for number, (used, size) in sizes):
        raise ValueError(f"{op}: an index of shape {index.shape} must fit inside shape {shape}, except along dim {dim}")
    return axis


def _check_places(op: str, shape: Sizes, axis: int, index: Array) -> None:
    check_range(op, "index", index, shape[axis] if shape else 1)


def check_places(op: str, shape: Sizes, axis: int, index: Tensor) -> None:
    _check_integers(op, index.spec)
    run_on_host(_check_places, (op, shape, axis, index))


@planner
def _plan_gather(values: Spec, axis: int, index: Spec) -> Plan:
    out = make_spec(index.shape, values.dtype, values.layout)
    job = GatherJob(_with_an_axis(values), _with_an_axis(index), _with_an_axis(out), axis)
    return Plan("gather", job, (values, index), (out,), out.shape, out.dtype is FLOAT32)


def _with_an_axis(spec: Spec) -> Spec:
    return spec.expanded(spec.shape or (1,))


def gather(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = _gather_axis("gather", tensor.shape, dim, index.spec)
    check_places("gather", tensor.shape, axis, index)
    return launch(_plan_gather(tensor.spec, axis, index.spec), (tensor, index))[0]


def gather_backward(grad: Tensor, dim: int, index: Tensor, shape: Sizes, dtype: DataType | None = None) -> Tensor:
    axis = _gather_axis("scatter_add", shape, dim, index.spec)
    if not shape:
        return typecast(grad, dtype or grad.spec.dtype)
    return add_at("scatter_add", grad, index, axis, shape, dtype or grad.spec.dtype)


@planner
def _plan_scatter(values: Spec, axis: int, index: Spec, out: Spec) -> Plan:
    places = _with_an_axis(index)
    job = ScatterJob(values.expanded(places.shape), places, _with_an_axis(out), axis, adds=False)
    return Plan("scatter", job, (values, index), (out,), out.shape, out.dtype is FLOAT32)


def scatter(tensor: Tensor, dim: int, index: Tensor, values: Tensor, overwrite: bool = False) -> Tensor:
    """A copy with `values` where `gather` would read. They have its dtype, and are one number or one for each index.

    With `overwrite` it is `tensor` itself, which no other code may be able to read.
    """
    axis = _gather_axis("scatter", tensor.shape, dim, index.spec)
    check_places("scatter", tensor.shape, axis, index)
    out = tensor if overwrite else copy(tensor)
    values, index = apart(values, out), apart(index, out)
    return launch(_plan_scatter(values.spec, axis, index.spec, out.spec), (values, index), (out,))[0]


def _scatter_add(x: Array, axis: int, index: Array, values: Array, dtype: DataType, out: Array) -> None:
    _check_places("scatter_add", x.shape, axis, index)
    sums = x.astype(np.int64, order="C")
    np.add.at(sums.reshape(-1), cell_numbers(x.shape, axis, index.shape, index), values.astype(np.int64))
    if dtype is BOOL:
        sums = sums != 0
    check_fits("scatter_add", sums, dtype)
    out[...] = sums


def scatter_add(tensor: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """`tensor` plus the transpose of `gather`. Floats are rounded once, and an integer that does not fit raises."""
    shape, dtype = tensor.shape, tensor.dtype
    axis = _gather_axis("scatter_add", shape, dim, index.spec)
    if dtype in FLOATS:
        check_places("scatter_add", shape, axis, index)
        return add(tensor, gather_backward(values, dim, index, shape, FLOAT32), dtype=dtype)
    if values.dtype in FLOATS:
        raise TypeError(f"scatter_add: {values.dtype.name} terms do not fit {dtype.name}; cast one of the two")
    return run_on_host(_scatter_add, (tensor, axis, index, values, dtype), make_spec(shape, dtype, tensor.layout))[0]


def _first_places(op: str, shape: Sizes, axis: int, index: Array, out: Array) -> None:
    _check_places(op, shape, axis, index)
    _, first, which = np.unique(cell_numbers(shape, axis, index.shape, index), return_index=True, return_inverse=True)
    out[...] = np.unravel_index(first, index.shape)[axis][which].reshape(index.shape)


def first_places(op: str, shape: Sizes, dim: int, index: Tensor) -> Tensor:
    """For each element of a scatter's `index`, the position along `dim` of the first that names the same place."""
    axis = _gather_axis(op, shape, dim, index.spec)
    return run_on_host(_first_places, (op, shape, axis, index), make_spec(index.shape, INT32))[0]


@planner
def _reversed(spec: Spec, axes: Sizes) -> tuple[Spec, int]:
    """A view that walks `axes` backwards, and where it starts. No op but `flip` sees one."""
    strides = [-stride if axis in axes else stride for axis, stride in enumerate(spec.strides)]
    last = sum((spec.shape[axis] - 1) * spec.byte_strides[axis] for axis in axes)
    return spec.view(spec.shape, strides), last if spec.size else 0


def flip(tensor: Tensor, axes: Sizes) -> Tensor:
    spec, skip = _reversed(tensor.spec, axes)
    return copy(Tensor(spec, tensor.buffer, tensor.offset + skip), name="flip")


@Kernel
def _triangle(x: Block, row: Block, column: Block, diagonal: Block, *, lower: bool) -> Block:
    return np.where(column - row <= diagonal if lower else column - row >= diagonal, x, 0)


def triangle(tensor: Tensor, diagonal: int, lower: bool) -> Tensor:
    """Zero what lies above (`lower`) or below the given diagonal of each matrix."""
    if len(tensor.shape) < 2:
        raise ValueError(f"{'tril' if lower else 'triu'}: shape {tensor.shape} must have rank 2 or more")
    return _triangle(tensor, ROW, COLUMN, diagonal, lower=lower, dtype=tensor.dtype)


def _one_hot(classes: Array, out: Array) -> None:
    check_range("one_hot", "class", classes, out.shape[-1])
    out.fill(0)
    out.reshape(-1)[np.arange(classes.size) * out.shape[-1] + classes.ravel()] = 1


def one_hot(classes: Tensor, count: int) -> Tensor:
    _check_integers("one_hot", classes.spec)
    return run_on_host(_one_hot, (classes,), make_spec((*classes.shape, count), INT32))[0]


def nonzero(mask: Tensor) -> Tensor:
    """Where the nonzero elements lie, in a row for each axis. Their count decides a shape, so the host reads it."""
    found = np.atleast_1d(mask.to_numpy() != 0)
    return from_numpy(np.array(np.unravel_index(np.flatnonzero(found), found.shape), np.int32))


@planner
def _plan_embedding(ids: Spec, table: Spec) -> Spec:
    require_integers("embedding", "token ids", ids)
    require_floats("embedding", weight=table)
    return make_spec((*ids.shape, trailing("embedding", "weight", table, 2).shape[1]), table.dtype)


def _embedding(ids: Array, table: Array, out: Array) -> None:
    table = table.reshape(table.shape[-2:])
    check_range("embedding", "token id", ids, len(table))
    if table.dtype == out.dtype and table.flags.c_contiguous:
        np.take(table, ids, axis=0, out=out, mode="clip")  # the checked mode would copy through a buffer
    else:
        out[...] = table[ids]


def _embedding_on_card(found: Tensor, ids: Tensor, table: Tensor) -> None:
    """tt-train copies the whole table to row-major at each lookup."""
    rows = on_card.temporary(table.shape, table.dtype, ROW_MAJOR)
    on_card.step("embedding_untilize", [table], rows, **on_card.by_rows(table, COPY, "measured"))
    on_card.step("embedding", [rows, ids], found, **on_card.by_rows(found, COPY), tiles_read=tile_count(found.shape))


@on_card.declared_by(_embedding_on_card)
def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """The rows of `table` [V, E] that `ids` name, in shape [*ids, E]."""
    return run_on_host(_embedding, (ids, table), _plan_embedding(ids.spec, table.spec))[0]


@Kernel
def _without_row(x: Block, row: Block, left_out: Block) -> Block:
    return np.where(row == left_out, 0, x)


def without_row(table: Tensor, row: int | None) -> Tensor:
    """`table` with zeros in one row."""
    return table if row is None else _without_row(table, ROW, row)


@planner
def _plan_embedding_backward(grad: Spec, ids: Spec, rows: int) -> Plan:
    plan = _plan_sums("embedding_backward", grad, ids, 0, (rows, grad.shape[-1]), grad.dtype)
    return with_job(plan, Form(job=ExactEmbeddingBackwardJob))


def _embedding_backward_on_card(table: Tensor, grad: Tensor, ids: Tensor, rows: int) -> None:
    """A core takes a column of tiles. It reads, adds to and writes each tile of the table that 32 tokens touch.

    The ids are taken to be spread evenly over the table.
    """
    blocks, columns = max(ceil_div(rows, TILE_SIDE), 1), ceil_div(table.shape[-1], TILE_SIDE)
    touched = blocks * (1 - (1 - 1 / blocks) ** TILE_SIDE)
    work = Compute(passes=7 * touched, round_trips=2 + 2 * touched, serial=True)
    limits = whole_tiles("a trained embedding's width", table.shape[-1])
    if len(ids.shape) > 1:  # a mere list of rows, as a mixture of experts picks, is no sequence
        limits += whole_tiles("a trained embedding's sequence length", ids.shape[-1])
    on_card.step("embedding_backward", [grad, ids], table, extent=grad.shape, units=columns, work=work, limits=limits)


@on_card.declared_by(_embedding_backward_on_card)
def embedding_backward(grad: Tensor, ids: Tensor, rows: int) -> Tensor:
    """The table's gradient. Repeated ids add up in float32, except on the card."""
    count, width = ids.spec.size, grad.spec.shape[-1]
    grad, ids = view_reshape(grad, (count, width)), view_reshape(ids, (count, 1))
    return launch(_plan_embedding_backward(grad.spec, ids.spec, rows), (grad, ids))[0]


def _scatter_extreme(
    x: Array, axis: int, index: Array, values: Array, extreme: np.ufunc, own: bool, out: Array
) -> None:
    _check_places("scatter_reduce", x.shape, axis, index)
    cells, found = cell_numbers(x.shape, axis, index.shape, index), x.flatten()
    if not own:
        found[cells] = values
    extreme.at(found, cells, values)
    out[...] = found.reshape(x.shape)


def scatter_extreme(tensor: Tensor, dim: int, index: Tensor, values: Tensor, extreme: np.ufunc, own: bool) -> Tensor:
    """The `extreme` of the values that go to each place, and if `own`, of what is there."""
    axis = _gather_axis("scatter_reduce", tensor.shape, dim, index.spec)
    spec = make_spec(tensor.shape, tensor.dtype, tensor.layout)
    return run_on_host(_scatter_extreme, (tensor, axis, index, typecast(values, tensor.dtype), extreme, own), spec)[0]
