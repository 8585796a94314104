"""Choosing elements by position. `x[key]` follows PyTorch: integers and slices first, then masks and arrays."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.graph import Linear, RawFunction
from ttml.autograd.recording import record_linear, record_unary, wrap
from ttml.autograd.tensor import Tensor
from ttml.autograd.views import as_view, has_unrounded, widened
from ttml.device.numerics.dtypes import BFLOAT16, BOOL, FLOATS, INT32, UINT8, DataType
from ttml.device.ops import concat, indexing, reductions, scatters, unrounded, views
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.concat import unstack
from ttml.device.ops.copies import copy, copy_into, standalone
from ttml.device.ops.creation import empty, full
from ttml.device.ops.indexing import Selection
from ttml.device.ops.views import WHOLE, Pick, Picks
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes, normalize_dim, normalize_dims
from ttml.ops.operands import (
    Operand,
    Raw,
    apply_linear,
    as_element,
    as_tensor,
    raw,
    raw_or_number,
    shape_of,
    sizes,
    stored,
)
from ttml.ops.scatters import added
from ttml.ops.views import part_of

__all__ = [
    "embedding",
    "flip",
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "nonzero",
    "one_hot",
    "tril",
    "triu",
    "unfold",
]

_AXIS_KEYS = (Tensor, Sequence, np.ndarray, slice, type(None), type(...))


def list_key(key: list[Any]) -> Any:
    """As in PyTorch, `x[[rows, columns]]` is `x[rows, columns]`, while a list of numbers is one index."""
    return tuple(key) if len(key) < 32 and any(isinstance(each, _AXIS_KEYS) for each in key) else key


def _item(item: Any) -> Any:
    """One item of a key, as a pick, an Ellipsis or a raw tensor."""
    if type(item) is slice:
        start, stop, step = item.start, item.stop, item.step
        return (
            None if start is None else operator.index(start),
            None if stop is None else operator.index(stop),
            None if step is None else operator.index(step),
        )
    if isinstance(item, Tensor):
        return item.value
    if item is None or item is ... or type(item) is int:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range):
        item = np.array(item, None if item else np.int32)
    if isinstance(item, np.ndarray) and item.dtype == np.uint8:  # only booleans make a mask
        item = item.astype(np.int32)
    if not isinstance(item, device.Tensor | np.ndarray | np.bool_ | bool):
        raise TypeError(f"index: {item!r} is no index; use integers, slices, None, ..., masks or integer arrays")
    return stored("index", item)


def _is_mask(item: Any) -> bool:
    return type(item) is device.Tensor and item.spec.dtype in (BOOL, UINT8)


def _is_scalar(item: Any) -> bool:
    """An integer tensor of rank 0, as from `argmax`. It counts as an integer, and so moves no axis."""
    return type(item) is device.Tensor and not item.spec.shape and item.spec.dtype not in (BOOL, UINT8, *FLOATS)


def _position(scalar: device.Tensor) -> int:
    return 0 if dry.active() else int(scalar.item())


def _basic(items: tuple[Any, ...], rank: int) -> Picks | None:
    """The picks of a key without tensors, or None if it does not suit the rank."""
    if ... not in items:
        return items if len(items) <= rank or len(items) - items.count(None) <= rank else None
    at, spare = items.index(...), rank - len(items) + items.count(None) + 1
    return None if spare < 0 or items.count(...) > 1 else (*items[:at], *[WHOLE] * spare, *items[at + 1 :])


def _parse(key: Any, shape: tuple[int, ...]) -> tuple[Picks, Selection | None]:
    """The view that the key's integers and slices take, and what its tensors then select from that."""
    if shape and type(key) is int:
        return (key,), None
    if key is ...:
        return (), None
    if shape and type(key) is slice:
        return (_item(key),), None
    if type(key) is list:
        key = list_key(key)
    items: list[Any] = []
    tensors = 0
    for each in key if type(key) is tuple else (key,):
        items.append(item := each if type(each) is int else _item(each))
        tensors += type(item) is device.Tensor
    if not tensors and (basic := _basic(tuple(items), len(shape))) is not None:
        return basic, None
    first, last = len(items) - tensors, items[len(items) - tensors :]
    are_last = tensors and len(items) <= len(shape) and items[:first].count(WHOLE) == first
    if are_last and not any(map(_is_mask, last)) and (len(items) == 1 or not any(map(_is_scalar, last))):
        return (), Selection(tuple(range(first, len(items))), last)  # as in `x[rows, columns]` and `x[:, columns]`
    if any(type(each) is device.Tensor and not _is_scalar(each) for each in items):
        items = [_position(each) if _is_scalar(each) else each for each in items]
    widths = [0 if each is None or each is ... else len(each.shape) if _is_mask(each) else 1 for each in items]
    spare = len(shape) - sum(widths)
    if spare < 0 or items.count(...) > 1:
        raise IndexError(f"index: shape {shape} takes at most {len(shape)} indices and one ..., not {key!r}")
    picks: list[Pick] = []
    axes: list[int] = []
    indices: list[device.Tensor] = []
    for item, width in zip(items, widths, strict=True):
        if item is ...:
            picks += [WHOLE] * spare
        elif type(item) is not device.Tensor:
            picks.append(item)
        else:
            source, axis = len(picks) - picks.count(None), sum(type(pick) is not int for pick in picks)
            chosen = _positions(item, shape[source : source + width]) if _is_mask(item) else [item]
            picks += [WHOLE] * width or [None]
            axes += range(axis, axis + len(chosen))
            indices += chosen
    return tuple(picks), Selection(tuple(axes), indices) if axes else None


def _positions(mask: device.Tensor, shape: tuple[int, ...]) -> list[device.Tensor]:
    if mask.shape != shape:
        raise IndexError(f"index: a mask of shape {mask.shape} does not match the axes of sizes {shape} that it covers")
    return unstack(indexing.nonzero(mask), 0)


def getitem(input: Tensor, key: Any) -> Tensor:
    whole = input.value
    picks, selection = _parse(key, whole.spec.shape)

    def view_fn(x: device.Tensor) -> device.Tensor:
        return views.pick(x, picks)

    if selection is None:
        is_plain = input.node is None and not special  # so there is nothing to record, and nobody to tell
        return as_view(wrap(views.pick(whole, picks)) if is_plain else part_of("index", input, view_fn), input, view_fn)
    result = selected(part_of("index", input, view_fn) if picks else input, selection)
    if any(index.spec.shape for index in selection.indices):
        if input.value.spec.dtype is BFLOAT16 and unrounded.applies_to(result.value) and has_unrounded(input):
            wide = current_device.on_host(lambda: indexing.select(view_fn(widened(input)), selection))
            unrounded.keep(result.value, wide)  # so that `w[ids] += x` adds up
        return result
    return as_view(result, input, lambda x: _at_scalars(view_fn(x), selection))


def _at_scalars(x: device.Tensor, selection: Selection) -> device.Tensor:
    """Indices of rank 0, as from `argmax`, give a view as integers do. They are read only if it is written to."""
    places = {axis: _position(index) for axis, index in zip(selection.axes, selection.indices, strict=True)}
    return views.pick(x, tuple(places.get(axis, WHOLE) for axis in range(len(x.shape))))


def selected(input: Operand, selection: Selection) -> Tensor:
    x = raw("index", input)
    shape = x.spec.shape
    maps = lambda x: indexing.select(x, selection), lambda grad: indexing.select_backward(grad, selection, shape)
    return apply_linear("index", input, *maps, x)


def _written(
    x: device.Tensor, picks: Picks, selection: Selection | None, values: Raw, overwrite: bool = False
) -> device.Tensor:
    out, target = x, views.pick(x, picks)
    if not overwrite:
        covered = selection is None and target.spec.size == x.spec.size
        out = empty(x.shape, x.dtype, x.layout) if covered else copy(x)
        target = views.pick(out, picks)
    if selection is not None:
        values = values if isinstance(values, device.Tensor) else full((), values, x.dtype)
        indexing.put_into(target, selection, _fitted(values, indexing.selected_spec(target.spec, selection).shape))
    elif isinstance(values, device.Tensor):
        if values.spec.shape != target.spec.shape or values.buffer is out.buffer:
            values = scatters.apart(_fitted(values, target.spec.shape), out)
        copy_into(target, values, "index_put")
    else:
        copy_into(target, values, "index_put")
    return out


@planner
def _fitted_spec(given: Spec, shape: Sizes) -> Spec:
    extra = max(len(given.shape) - len(shape), 0)
    if set(given.shape[:extra]) - {1} or broadcast_shapes("index_put", given.shape[extra:], shape) != shape:
        raise ValueError(f"index_put: values of shape {given.shape} do not broadcast to shape {shape}")
    return given.view(given.shape[extra:], given.strides[extra:]).expanded(shape)


def _fitted(values: device.Tensor, shape: Sizes) -> device.Tensor:
    """The view of `values` that has one for each element of `shape`."""
    if values.spec.shape == shape:
        return values
    return view_of(values, _fitted_spec(values.spec, shape))


def _as_elements(value: Operand, dtype: DataType) -> Raw:
    if type(value) is int and dtype is INT32 and -(2**31) <= value < 2**31:  # a label or a token
        return value
    given = value.value if isinstance(value, Tensor) else raw_or_number("index_put", value)
    if isinstance(given, device.Tensor):
        return given if given.spec.dtype is dtype else checked_cast(given, dtype)
    return as_element("index_put", given, dtype)


def write_item(x: device.Tensor, key: Any, value: Operand) -> None:
    """`x[key] = value`, in memory that nothing else reads."""
    picks, selection = _parse(key, x.spec.shape)
    _written(x, picks, selection, _as_elements(value, x.spec.dtype), True)


def with_item(input: Tensor, key: Any, value: Operand, overwrite: bool = False) -> Tensor:
    """What `input` becomes under `input[key] = value`. With `overwrite`, that is written into its own memory."""
    spec = input.value.spec
    picks, selection = _parse(key, spec.shape)
    result = _written(input.value, picks, selection, _as_elements(value, spec.dtype), overwrite)
    if input.node is None and getattr(value, "node", None) is None:
        return Tensor(result)
    return _record_write(result, input, picks, selection, value)


def _record_write(
    result: device.Tensor, input: Tensor, picks: Picks, selection: Selection | None, value: Operand
) -> Tensor:
    spec = input.value.spec

    def cleared(whole: device.Tensor) -> device.Tensor:
        return _written(whole, picks, selection, 0.0)

    def taken(whole: device.Tensor) -> device.Tensor:
        part = views.pick(whole, picks)
        return standalone(part) if selection is None else indexing.select(part, selection)

    def placed(values: device.Tensor) -> device.Tensor:
        whole = full(spec.shape, 0.0, values.dtype)
        target = views.pick(whole, picks)
        shape = (target.spec if selection is None else indexing.selected_spec(target.spec, selection)).shape
        values = views.broadcast_to(views.squeeze_to_rank(values, min(len(values.shape), len(shape))), shape)
        copy_into(target, values if selection is None else indexing.select_backward(values, selection, target.shape))
        return whole

    return record_linear("index_put", result, (input, cleared, cleared), (value, placed, taken))


@planner
def _plan_index_select(shape: Sizes, dim: int, index: Spec) -> tuple[Sizes, Spec]:
    if len(index.shape) > 1 or not shape:
        raise ValueError(
            f"index_select: takes rank 1 or more and a vector of indices, not {len(shape)} and {index.shape}"
        )
    if index.dtype is BOOL:
        raise TypeError("index_select: the index is a mask; give its positions, as from nonzero(), or write x[mask]")
    return (normalize_dim("index_select", dim, len(shape)),), index.with_an_axis()


def index_select(input: Operand, dim: int, index: Operand) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    places = raw("index_select", index)
    axes, vector = _plan_index_select(shape_of("index_select", input), dim, places.spec)
    return selected(input, Selection(axes, [places if vector is places.spec else view_of(places, vector)]))


def nonzero(input: Operand, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The position of each nonzero element, as a row; or with `as_tuple`, a vector for each axis."""
    x = raw("nonzero", input)
    found = indexing.nonzero(x)
    if as_tuple:
        return tuple(map(Tensor, concat.unstack(found, 0)))
    return Tensor(views.slice_dim(views.transpose(found), 1, 0, len(x.shape)))


def flip(input: Operand, *axes: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """Reverse the given axes."""
    x = raw("flip", input)
    flipped = _flipping(len(x.spec.shape), sizes(axes if dims is None else [dims]))
    return apply_linear("flip", input, flipped, flipped, x)


@planner
def _flipping(rank: int, dims: Sizes) -> RawFunction:
    axes = normalize_dims("flip", dims, rank)
    return lambda x: indexing.flip(x, axes)


def _triangle(op: str, input: Operand, diagonal: int) -> Tensor:
    kept = functools.partial(indexing.triangle, diagonal=operator.index(diagonal), lower=op == "tril")
    return apply_linear(op, input, kept, kept)


def tril(input: Operand, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal of each matrix."""
    return _triangle("tril", input, diagonal)


def triu(input: Operand, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal of each matrix."""
    return _triangle("triu", input, diagonal)


def one_hot(tensor: Operand, num_classes: int = -1) -> Tensor:
    """A new last axis, with an int32 one at each class. -1 counts up to the greatest class."""
    classes = raw("one_hot", tensor)
    count = int(reductions.amax(classes).item()) + 1 if num_classes == -1 else operator.index(num_classes)
    return Tensor(indexing.one_hot(classes, count))


def embedding(input: Operand, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` [V, E] that `input` names. Row `padding_idx` gets no gradient."""
    ids, values = stored("embedding", input), raw("embedding", weight)
    found, rows = indexing.embedding(ids, values), values.shape[-2]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is out of range for a table of {rows} rows")
    padding = None if padding_idx is None else padding_idx % rows
    maps = (
        lambda values: indexing.embedding(ids, indexing.without_row(values, padding)),
        lambda grad: indexing.without_row(indexing.embedding_backward(grad, ids, rows), padding),
    )
    return record_linear("embedding", found, (weight, *maps))


def token_rows(ids: device.Tensor) -> device.Tensor:
    """tt-train's ids [B, 1, 1, S] as [B, 1, S], so that their embeddings have rank 4 too."""
    shape = ids.spec.shape
    return views.view_reshape(ids, (shape[0], 1, shape[3])) if len(shape) == 4 and shape[1:3] == (1, 1) else ids


@planner
def _plan_slices(op: str, shape: Sizes, dim: int, index: Spec, source: Sizes) -> tuple[int, Spec]:
    """The axis, and the index of each element of the source, which must have a slice for each."""
    axis = normalize_dim(op, dim, len(shape))
    if len(index.shape) > 1 or source != (*shape[:axis], index.size, *shape[axis + 1 :]):
        raise ValueError(
            f"{op}: a source of shape {source} must have a slice of {shape} along dim {dim} for each of a "
            f"vector of indices, here of shape {index.shape}"
        )
    return axis, index.view(source, [sum(index.strides) * (each == axis) for each in range(len(source))])


def index_add(input: Operand, dim: int, index: Operand, source: Operand, *, alpha: float = 1) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice along `dim` that `index` names."""
    places, terms = raw("index_add", index), as_tensor("index_add", source)
    axis, spread = _plan_slices("index_add", shape_of("index_add", input), dim, places.spec, terms.shape)
    return added("index_add", input, axis, view_of(places, spread), terms if alpha == 1 else terms * alpha)


def index_copy(input: Operand, dim: int, index: Operand, source: Operand) -> Tensor:
    """Put each slice of `source` at the slice along `dim` that `index` names."""
    x, places, slices = as_tensor("index_copy", input), raw("index_copy", index), as_tensor("index_copy", source)
    spec = x.value.spec
    axis, _ = _plan_slices("index_copy", spec.shape, dim, places.spec, slices.value.spec.shape)
    if len(places.spec.shape) == 1 and places.spec.dtype is not BOOL:
        return _with_slices(x, axis, places, slices, _as_elements(slices, spec.dtype))
    return with_item(x, *slices_item("index_copy", x, dim, places, slices))


def _with_slices(input: Tensor, axis: int, places: device.Tensor, value: Operand, values: Any) -> Tensor:
    """`with_item` for a vector of indices, which needs no parsing."""
    result = indexing.with_slices(input.value, axis, places, values)
    return _record_write(result, input, (), Selection((axis,), [places]), value)


def slices_item(op: str, input: Operand, dim: int, index: Operand, source: Operand) -> tuple[tuple[Any, ...], Tensor]:
    """The key and the value with which `input[key] = value` is `index_copy`."""
    places, slices = raw(op, index), as_tensor(op, source)
    axis, _ = _plan_slices(op, shape_of(op, input), dim, places.spec, slices.shape)
    return slices_key(op, input, axis, places if places.spec.shape else views.unsqueeze_to_rank(places, 1)), slices


def slices_key(op: str, input: Operand, dim: int, index: Operand) -> tuple[Any, ...]:
    return *[slice(None)] * normalize_dim(op, dim, len(shape_of(op, input))), raw(op, index)


def index_fill(input: Operand, dim: int, index: Operand, value: Operand) -> Tensor:
    """Put one number in the slices along `dim` that `index` names."""
    x, places = as_tensor("index_fill", input), raw("index_fill", index)
    spec = x.value.spec
    if type(value) in (int, float) and spec.shape and len(places.spec.shape) == 1 and places.spec.dtype is not BOOL:
        number = full((), as_element("index_fill", value, spec.dtype), spec.dtype)  # type: ignore[arg-type]
        return _with_slices(x, normalize_dim("index_fill", dim, len(spec.shape)), places, value, number)
    return with_item(x, slices_key("index_fill", x, dim, places), value)


@planner
def _windowing(shape: Sizes, dimension: int, size: int, step: int) -> tuple[RawFunction, RawFunction]:
    """The view of the windows, and its transpose."""
    axis = normalize_dim("unfold", dimension, len(shape))
    if not shape or step < 1 or not 0 <= size <= shape[axis]:
        raise ValueError(f"unfold: windows of {size}, {step} apart, do not fit dimension {dimension} of shape {shape}")
    return lambda x: indexing.windows(x, axis, size, step), lambda grad: indexing.add_windows(grad, axis, step, shape)


def unfold(input: Operand, dimension: int, size: int, step: int) -> Tensor:
    """The windows of `size`, `step` apart along `dimension`, each on a new last axis. A copy if they overlap."""
    x = raw("unfold", input)
    maps = _windowing(x.spec.shape, dimension, operator.index(size), operator.index(step))
    windows = record_unary(Linear, "unfold", views.card_copy(maps[0](x), "index"), input, (maps,))
    return windows if step < size else as_view(windows, input, maps[0])
