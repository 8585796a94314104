"""Choosing by position: the slices that integer tensors name, windows, triangles, and the rows of a table."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.card.program import COPY, Compute, tile_count, whole_tiles
from ttml.device.kernels.exact_sums import ExactEmbeddingBackwardJob
from ttml.device.kernels.forms import Form, with_job
from ttml.device.kernels.jobs import GatherJob, IndexCheck, Plan, ScatterJob
from ttml.device.kernels.lower import plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, INT32, Array
from ttml.device.ops.copies import copy, plan_copy, typecast
from ttml.device.ops.host import check_range, in_range, plan_check, plan_host, run_on_host, run_on_host_into
from ttml.device.ops.layer_checks import require_floats, require_integers, trailing
from ttml.device.ops.scatters import add_at, apart, plan_move, plan_sums, require_indices
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import permute, reshaped_spec, view_reshape
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import COLUMN, ROW, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.layout import ROW_MAJOR, TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes, dense_strides


def _checked(indices: Array, size: int) -> Array:
    """Indices that may count from the end, as ones that do not."""
    if in_range(indices, size):
        return indices
    lowest, highest = int(indices.min()), int(indices.max())
    if lowest < -size or highest >= size:
        culprit = lowest if lowest < -size else highest
        raise IndexError(f"index: {culprit} is out of range for an axis of size {size}; use {-size} to {size - 1}")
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
        require_indices("index", each)
    chosen = broadcast_shapes("index", *(each.shape for each in indices))
    whole = [size for axis, size in enumerate(spec.shape) if axis not in axes]
    first = _first_axis(axes)
    return make_spec((*whole[:first], *chosen, *whole[first:]), spec.dtype, spec.layout)


def _at(x: Array, axes: Sizes, indices: Sequence[Array], *values: Array) -> Any:
    """`x` at the indices, or with `values` a write there. NumPy checks them before it writes."""
    key: list[Any] = [slice(None)] * x.ndim
    for axis, each in zip(axes, indices, strict=True):
        key[axis] = each
    try:
        return x.__setitem__(tuple(key), *values) if values else x[tuple(key)]
    except IndexError:
        for axis in axes:
            _checked(key[axis], x.shape[axis])
        raise


def _index(x: Array, axes: Sizes, *rest: Array) -> None:
    rest[-1][...] = _at(x, axes, rest[:-1])


def _along(index: Spec, axis: int, shape: Sizes) -> Spec | None:
    """An index as one run along `axis` of `shape`, repeated over the other axes; or None if that takes a copy."""
    run = reshaped_spec(index, (index.size, *[1] * (len(shape) - 1 - axis)))
    return run and run.expanded((*shape[:axis], index.size, *shape[axis + 1 :]))


def _slices_job(values: Spec, axis: int, index: Spec, out: Spec, check: IndexCheck, wraps: bool) -> GatherJob | None:
    if not (places := _along(index, axis, values.shape)):
        return None
    return GatherJob(values, places, out.view(places.shape, dense_strides(places.shape)), axis, check, wraps)


@planner
def _plan_slices(values: Spec, axis: int, index: Spec) -> Plan | None:
    out = _plan_select(values, (axis,), (index,))
    job = _slices_job(values, axis, index, out, functools.partial(_checked, size=values.shape[axis]), True)
    return plan_move("index", job, (values, index), out) if job else None


def selected_spec(spec: Spec, selection: Selection) -> Spec:
    return _plan_select(spec, selection.axes, tuple([each.spec for each in selection.indices]))


def select(tensor: Tensor, selection: Selection) -> Tensor:
    axes, indices = selection
    if len(axes) == 1 and (plan := _plan_slices(tensor.spec, axes[0], indices[0].spec)):
        return launch(plan, (tensor, indices[0]))[0]
    return run_on_host(_index, (tensor, axes, *indices), selected_spec(tensor.spec, selection))[0]


def _index_put(values: Array, axes: Sizes, *rest: Array) -> None:
    _at(rest[-1], axes, rest[:-1], values)


@planner
def _plan_put(values: Spec, axis: int, index: Spec, out: Spec) -> tuple[Plan, Plan] | None:
    """The check of a vector of indices, and the write."""
    if len(index.shape) != 1 or not (places := _along(index, axis, out.shape)):
        return None
    job = ScatterJob(values, places, out, axis, None, wraps=True)
    return plan_check(_checked, index), plan_move("index_put", job, (values, index), out)


@planner
def _plan_with_slices(values: Spec, axis: int, index: Spec, out: Spec) -> Plan:
    require_indices("index", index)
    places: Any = _along(index, axis, out.shape)
    check = functools.partial(_checked, size=out.shape[axis])
    job = ScatterJob(values.expanded(places.shape), places, out, axis, None, check, wraps=True)
    return plan_move("index_put", job, (values, index), out)


def with_slices(tensor: Tensor, axis: int, index: Tensor, values: Tensor) -> Tensor:
    """A copy with `values`, of its dtype, at a vector of indices. The write checks them, since nothing can be lost."""
    out = copy(tensor)
    return launch(_plan_with_slices(values.spec, axis, index.spec, out.spec), (values, index), (out,))[0]


def put_into(out: Tensor, selection: Selection, values: Tensor) -> None:
    """Write `values`, one for each selected element, into a tensor that no other code can read.

    Of repeated indices the last counts.
    """
    axes, (index, *more) = selection
    values, index = apart(typecast(values, out.spec.dtype), out), apart(index, out)
    if not more and (plans := _plan_put(values.spec, axes[0], index.spec, out.spec)):
        launch(plans[0], (index, out.spec.shape[axes[0]]))
        launch(plans[1], (values, index), (out,))
    else:
        run_on_host_into(_index_put, (values, axes, index, *[apart(each, out) for each in more]), out)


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
def _plan_flip(spec: Spec, axes: Sizes) -> tuple[Plan, Spec, int]:
    """A copy of the view that walks `axes` backwards, with that view and where it starts. No other op sees one."""
    backwards = spec.view(spec.shape, [-stride if axis in axes else stride for axis, stride in enumerate(spec.strides)])
    last = sum((spec.shape[axis] - 1) * spec.byte_strides[axis] for axis in axes)
    out = make_spec(spec.shape, spec.dtype, spec.layout, spec.place)
    return plan_copy("flip", backwards, out), backwards, last if spec.size else 0


def flip(tensor: Tensor, axes: Sizes) -> Tensor:
    plan, spec, skip = _plan_flip(tensor.spec, axes)
    return launch(plan, (view_of(tensor, spec, skip),))[0]


@planner
def _windows(spec: Spec, axis: int, size: int, step: int) -> Spec:
    shape, strides = list(spec.shape), list(spec.strides)
    shape[axis], strides[axis] = (shape[axis] - size) // step + 1, strides[axis] * step
    return spec.view((*shape, size), (*strides, spec.strides[axis]))


def windows(tensor: Tensor, axis: int, size: int, step: int) -> Tensor:
    """A view, even where they overlap: a write to memory that is walked so is made on a copy."""
    return view_of(tensor, _windows(tensor.spec, axis, size, step))


def add_windows(grad: Tensor, axis: int, step: int, shape: Sizes) -> Tensor:
    """Zeros of `shape`, plus each window at its place."""
    *others, last = range(len(grad.shape))
    places = from_numpy(np.add.outer(np.arange(grad.shape[axis]) * step, np.arange(grad.shape[last])))
    beside = permute(grad, [*others[: axis + 1], last, *others[axis + 1 :]])
    return select_backward(beside, Selection((axis,), [places]), shape)


@Kernel
def _triangle(x: Block, row: Block, column: Block, diagonal: Block, *, lower: bool) -> Block:
    return np.where(column - row <= diagonal if lower else column - row >= diagonal, x, 0)


@planner
def _plan_triangle(spec: Spec, kind: type, lower: bool) -> Plan:
    if len(spec.shape) < 2:
        raise ValueError(f"{'tril' if lower else 'triu'}: shape {spec.shape} must have rank 2 or more")
    return plan_kernel(_triangle.definition, spec, ROW, COLUMN, kind, lower=lower, dtype=spec.dtype)


def triangle(tensor: Tensor, diagonal: int, lower: bool) -> Tensor:
    """Zero what lies above (`lower`) or below the given diagonal of each matrix."""
    return launch(_plan_triangle(tensor.spec, type(diagonal), lower), (tensor, ROW, COLUMN, diagonal))[0]


def _one_hot(classes: Array, out: Array) -> None:
    check_range("one_hot", "class", classes, count := out.shape[-1])
    out.fill(0)
    out.put(np.arange(0, out.size, count or 1) + classes.ravel(), 1)


@planner
def _plan_one_hot(classes: Spec, count: int) -> Plan:
    require_indices("one_hot", classes)
    return plan_host(_one_hot, (classes,), (make_spec((*classes.shape, count), INT32),), quiet=False)


def one_hot(classes: Tensor, count: int) -> Tensor:
    return launch(_plan_one_hot(classes.spec, count), (classes,))[0]


def nonzero(mask: Tensor) -> Tensor:
    """Where the nonzero elements lie, in a row for each axis. Their count decides a shape, so the host reads it."""
    shape, values = mask.spec.shape or (1,), mask.to_numpy().ravel()
    (cells,) = (values if mask.spec.dtype is BOOL else values != 0).nonzero()
    places = np.empty((len(shape), len(cells)), np.int32 if len(values) < 2**31 else np.int64)
    (inner := places[-1])[...] = cells
    for axis in range(len(shape) - 1, 0, -1):  # NumPy divides by one number far faster than it unravels
        outer = np.floor_divide(inner, shape[axis], places[axis - 1])
        inner -= outer * shape[axis]
        inner = outer
    return from_numpy(places)


@planner
def _plan_embedding(table: Spec, ids: Spec) -> Plan | None:
    require_integers("embedding", "token ids", ids)
    require_floats("embedding", weight=table)
    rows = trailing("embedding", "weight", table, 2)
    out = make_spec((*ids.shape, rows.shape[1]), table.dtype)
    check = functools.partial(check_range, "embedding", "token id", count=rows.shape[0])
    job = _slices_job(rows, 0, ids, out, check, False)
    return plan_move("embedding", job, (table, ids), out) if job else None


def _embedding_on_card(found: Tensor, ids: Tensor, table: Tensor) -> None:
    """tt-train copies the whole table to row-major at each lookup."""
    rows = on_card.temporary(table.shape, table.dtype, ROW_MAJOR)
    on_card.step("embedding_untilize", [table], rows, **on_card.by_rows(table, COPY, "measured"))
    on_card.step("embedding", [rows, ids], found, **on_card.by_rows(found, COPY), tiles_read=tile_count(found.shape))


@on_card.declared_by(_embedding_on_card)
def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """The rows of `table` [V, E] that `ids` name, in shape [*ids, E]."""
    plan = _plan_embedding(table.spec, ids.spec)
    return launch(plan, (table, ids))[0] if plan else embedding(copy(ids), table)


@Kernel
def _without_row(x: Block, row: Block, left_out: Block) -> Block:
    return np.where(row == left_out, 0, x)


def without_row(table: Tensor, row: int | None) -> Tensor:
    """`table` with zeros in one row."""
    return table if row is None else _without_row(table, ROW, row)


@planner
def _plan_embedding_backward(grad: Spec, ids: Spec, rows: int) -> Plan:
    plan = plan_sums("embedding_backward", grad, ids, 0, (rows, grad.shape[-1]), grad.dtype)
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
