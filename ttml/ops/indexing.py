"""`x[key]` and `x[key] = value`, by PyTorch's rules: integers and slices first, then masks and integer arrays."""

import operator
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.recording import record
from ttml.autograd.sharing import as_view
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BOOL, FLOATS, UINT8
from ttml.device.ops import indexing, views
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.copies import copy, copy_into, standalone
from ttml.device.ops.creation import empty, full
from ttml.device.ops.indexing import Selection
from ttml.device.ops.joins import unstack
from ttml.device.ops.views import WHOLE, Pick, Picks
from ttml.device.runtime import dry
from ttml.device.runtime.settings import planner
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes
from ttml.ops.casts import stored
from ttml.ops.operands import Operand, as_element, raw, raw_or_number
from ttml.ops.views import part_of


def _item(item: Any) -> Any:
    """One item of a key, as a pick, an Ellipsis or a raw tensor."""
    if item is None or item is ... or type(item) is int:
        return item
    if type(item) is slice:
        start, stop, step = item.start, item.stop, item.step
        return (
            None if start is None else operator.index(start),
            None if stop is None else operator.index(stop),
            None if step is None else operator.index(step),
        )
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range):
        item = np.array(item, None if item else np.int32)
    if isinstance(item, np.ndarray) and item.dtype == np.uint8:  # only booleans make a mask
        item = item.astype(np.int32)
    if not isinstance(item, Tensor | device.Tensor | np.ndarray | np.bool_ | bool):
        raise TypeError(f"index: {item!r} is no index; use integers, slices, None, ..., masks or integer arrays")
    return stored("index", item)


def _is_mask(item: Any) -> bool:
    return type(item) is device.Tensor and item.spec.dtype in (BOOL, UINT8)


def _is_scalar(item: Any) -> bool:
    """An integer tensor of rank 0, as from `argmax`. It counts as an integer, and so moves no axis."""
    return type(item) is device.Tensor and not item.spec.shape and item.spec.dtype not in (BOOL, UINT8, *FLOATS)


def _position(scalar: device.Tensor) -> int:
    return 0 if dry.active() else int(scalar.item())


def _parse(key: Any, shape: tuple[int, ...]) -> tuple[Picks, Selection | None]:
    """The view that the key's integers and slices take, and what its tensors then select from that."""
    if type(key) in (int, slice) and shape:
        return (_item(key),), None
    items = list(map(_item, key)) if type(key) is tuple else [_item(key)]
    if len(items) <= len(shape) and {int, tuple}.issuperset(map(type, items)):
        return tuple(items), None
    if len(items) == 1 and shape and type(items[0]) is device.Tensor and not _is_mask(items[0]):
        return (), Selection((0,), items)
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
    picks, selection = _parse(key, input.value.spec.shape)

    def look(x: device.Tensor) -> device.Tensor:
        return views.pick(x, picks)

    if selection is None:
        return as_view(part_of("index", input, look), input, look)
    result = selected(part_of("index", input, look) if picks else input, selection)
    if any(index.spec.shape for index in selection.indices):
        return result
    return as_view(result, input, lambda x: _at_scalars(look(x), selection))


def _at_scalars(x: device.Tensor, selection: Selection) -> device.Tensor:
    """Indices of rank 0, as from `argmax`, give a view as integers do. They are read only if it is written to."""
    places = {axis: _position(index) for axis, index in zip(selection.axes, selection.indices, strict=True)}
    return views.pick(x, tuple(places.get(axis, WHOLE) for axis in range(len(x.shape))))


def selected(input: Operand, selection: Selection) -> Tensor:
    x = raw("index", input)
    shape = x.spec.shape
    return record(indexing.select(x, selection), (input, lambda g: indexing.select_backward(g, selection, shape)))


def _written(
    x: device.Tensor, picks: Picks, selection: Selection | None, values: device.Tensor, overwrite: bool = False
) -> device.Tensor:
    out, target = x, views.pick(x, picks)
    if not overwrite:
        covered = selection is None and target.spec.size == x.spec.size
        out = empty(x.shape, x.dtype, x.layout) if covered else copy(x)
        target = views.pick(out, picks)
    if selection is None:
        copy_into(target, indexing.apart(values, out), "index_put")
    else:
        indexing.put_into(target, selection, values)
    return out


@planner
def _fitted(given: Spec, target: Spec, axes: Sizes, indices: tuple[Spec, ...]) -> Spec:
    """The view of `given` that has a value for each element written."""
    shape = indexing.plan_select(target, axes, indices).shape if axes else target.shape
    extra = max(len(given.shape) - len(shape), 0)
    if set(given.shape[:extra]) - {1} or broadcast_shapes("index_put", given.shape[extra:], shape) != shape:
        raise ValueError(f"index_put: values of shape {given.shape} do not broadcast to shape {shape}")
    return given.view(given.shape[extra:], given.strides[extra:]).expanded(shape)


def with_item(input: Tensor, key: Any, value: Operand, overwrite: bool = False) -> Tensor:
    """What `input` becomes under `input[key] = value`. With `overwrite`, that is written into its own memory."""
    x = input.value
    dtype = x.spec.dtype
    picks, selection = _parse(key, x.spec.shape)
    given = value.value if isinstance(value, Tensor) else raw_or_number("index_put", value)
    if not isinstance(given, device.Tensor):
        given = full((), as_element("index_put", given, dtype), dtype)
    given = checked_cast(given, dtype)
    axes, indices = (selection.axes, tuple([each.spec for each in selection.indices])) if selection else ((), ())
    fitted = _fitted(given.spec, views.locate(x.spec, picks)[0], axes, indices)
    result = _written(x, picks, selection, device.Tensor(fitted, given.buffer, given.offset), overwrite)

    def of_value(grad: device.Tensor) -> device.Tensor:
        part = views.pick(grad, picks)
        return standalone(part) if selection is None else indexing.select(part, selection)

    return record(
        result, (input, lambda grad: _written(grad, picks, selection, full((), 0.0, grad.dtype))), (value, of_value)
    )
