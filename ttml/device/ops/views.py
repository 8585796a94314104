"""Ops that only change how memory is walked. Where the card would need a program, they declare one."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ttml.device.card.program import COPY
from ttml.device.ops.copies import copy
from ttml.device.runtime import on_card
from ttml.device.runtime.context import current_device
from ttml.device.settings import PLANS_KEPT, planner, special
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.layout import MAX_RANK, ROW_MAJOR, TILE, TILE_SIDE, Layout, matrix_shape
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes, normalize_dim, reshaped_strides


def card_copy(view: Tensor, name: str) -> Tensor:
    """Mark a view as one that the card makes by copying, in a program called `name`. The host copies nothing."""
    if not (special and current_device.is_watched()):
        return view
    result = view_of(view, view.spec)
    on_card.run(name, [view], [result], work=COPY)
    return result


@planner
def broadcast_spec(spec: Spec, shape: Sizes) -> Spec:
    own = (-1,) * (len(shape) - len(spec.shape)) + spec.shape
    shape = tuple(kept if size == -1 else size for size, kept in zip(shape, own, strict=False))
    if broadcast_shapes("broadcast_to", spec.shape, shape) != shape:
        raise ValueError(f"broadcast_to: shape {spec.shape} does not broadcast to {shape}")
    return spec.expanded(shape)


def broadcast_to(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A size of -1 keeps that axis as it is."""
    return view_of(tensor, broadcast_spec(tensor.spec, tuple(shape)))


@planner
def _permuted(spec: Spec, dims: Sizes) -> Spec:
    order = [normalize_dim("permute", dim, len(spec.shape)) for dim in dims]
    if sorted(order) != list(range(len(spec.shape))):
        raise ValueError(f"permute: dims {dims} must name each axis of shape {spec.shape} once")
    return spec.permuted(order)


def permute(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    return view_of(tensor, _permuted(tensor.spec, tuple(dims)))


@planner
def _transposed(spec: Spec, dim0: int, dim1: int) -> Spec:
    rank = len(spec.shape)
    first, second = normalize_dim("transpose", dim0, rank), normalize_dim("transpose", dim1, rank)
    return spec.permuted([{first: second, second: first}.get(axis, axis) for axis in range(rank)])


def transpose(tensor: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    return view_of(tensor, _transposed(tensor.spec, dim0, dim1))


@planner
def _narrowed(spec: Spec, dim: int, start: int | None, stop: int | None, step: int) -> tuple[Spec, int]:
    if step < 1 or not spec.shape:
        raise ValueError(f"slice: step {step} on shape {spec.shape}; it takes a positive step and rank 1 or more")
    axis = normalize_dim("slice", dim, len(spec.shape))
    kept = range(spec.shape[axis])[start:stop:step]
    shape, strides = list(spec.shape), list(spec.strides)
    shape[axis], strides[axis] = len(kept), strides[axis] * step
    return spec.view(shape, strides), kept.start * spec.byte_strides[axis] if kept else 0


def slice_dim(tensor: Tensor, dim: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """`start:stop:step` along `dim`, with Python's rules for the ends."""
    spec, skip = _narrowed(tensor.spec, dim, start, stop, step)
    return view_of(tensor, spec, skip)


def reshaped_shape(spec: Spec, shape: Sizes) -> Sizes:
    """`shape`, checked, and with any -1 worked out."""
    known = math.prod(size for size in shape if size != -1)
    fits = known and not spec.size % known if -1 in shape else known == spec.size
    if not fits or shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise ValueError(f"reshape: the {spec.size} elements of shape {spec.shape} do not fill shape {shape}")
    return tuple(spec.size // known if size == -1 else size for size in shape)


@planner
def reshaped_spec(spec: Spec, shape: Sizes) -> Spec | None:
    target = reshaped_shape(spec, shape)
    strides = reshaped_strides(spec.shape, spec.strides, target)
    return None if strides is None else spec.view(target, strides)


def reshapes_without_copy(spec: Spec, shape: Sizes) -> bool:
    return reshaped_spec(spec, shape) is not None


def view_reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshape` for the insides of an op, whose program on the card would read the tiles where they lie."""
    spec = reshaped_spec(tensor.spec, tuple(shape))
    return view_of(tensor, spec) if spec else view_reshape(_contiguous(tensor), shape)


def _contiguous_on_card(result: Tensor, tensor: Tensor) -> None:
    if on_card.is_contiguous(tensor):
        on_card.share(result, tensor)
    else:
        on_card.run("copy", [tensor], [result], work=COPY)


@on_card.declared_by(_contiguous_on_card)
def _contiguous(tensor: Tensor) -> Tensor:
    return copy(tensor)


def _same_tiles(before: Sizes, after: Sizes) -> bool:
    (height, width), (new_height, new_width) = matrix_shape(before)[-2:], matrix_shape(after)[-2:]
    return width == new_width and (height == new_height or not (height % TILE_SIDE or new_height % TILE_SIDE))


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in row-major order; one size may be -1. If tiles change, the card untilizes and tilizes."""
    if not (special and current_device.is_watched()) or tensor.layout is not TILE:
        return view_reshape(tensor, shape)
    target = reshaped_spec(tensor.spec.view((tensor.spec.size,), (1,)), tuple(shape))
    if not target or _same_tiles(tensor.shape, target.shape):
        return view_reshape(tensor, shape)
    return to_layout(view_reshape(to_layout(tensor, ROW_MAJOR), shape), TILE)


def unsqueeze_to_rank(tensor: Tensor, rank: int) -> Tensor:
    """Put axes of size one in front."""
    shape = tensor.shape
    if not len(shape) <= rank <= MAX_RANK:
        raise ValueError(f"unsqueeze_to_rank: shape {shape} cannot grow to rank {rank}; use {len(shape)} to {MAX_RANK}")
    return view_reshape(tensor, (1,) * (rank - len(shape)) + shape)


def squeeze_to_rank(tensor: Tensor, rank: int) -> Tensor:
    """Drop axes of size one from the front."""
    shape = tensor.shape
    lowest = len(shape) - next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    if not lowest <= rank <= len(shape):
        raise ValueError(
            f"squeeze_to_rank: shape {shape} cannot shrink to rank {rank}; "
            f"only leading axes of size 1 can go, so use {lowest} to {len(shape)}"
        )
    return view_reshape(tensor, shape[len(shape) - rank :])


@planner
def _diagonal(spec: Spec, offset: int, dim1: int, dim2: int) -> tuple[Spec, int]:
    rank = len(spec.shape)
    down, across = normalize_dim("diagonal", dim1, rank), normalize_dim("diagonal", dim2, rank)
    if down == across:
        raise ValueError(f"diagonal: dims {dim1} and {dim2} of shape {spec.shape} are one axis; name two")
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(spec.shape[down] - row, spec.shape[across] - column), 0)
    others = [axis for axis in range(rank) if axis not in (down, across)]
    shape = [*(spec.shape[axis] for axis in others), length]
    strides = [*(spec.strides[axis] for axis in others), spec.strides[down] + spec.strides[across]]
    return spec.view(shape, strides), row * spec.byte_strides[down] + column * spec.byte_strides[across]


def diagonal(tensor: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The two axes are replaced by their diagonal, as the last axis."""
    spec, skip = _diagonal(tensor.spec, offset, dim1, dim2)
    return view_of(tensor, spec, skip)


Pick = int | tuple[int | None, int | None, int | None] | None
"""What to do at one place: take one position, take a slice's (start, stop, step), or with None add an axis."""
Picks = tuple[Pick, ...]
WHOLE: Pick = (None, None, None)


@planner
def _picked(spec: Spec, *extents: tuple[int, int] | tuple[()] | None) -> Spec:
    """Each axis in turn keeps a (length, step), or with () goes. None adds one."""
    axis, shape, strides = 0, [], []
    for extent in extents:
        if extent is None:
            shape.append(1)
            strides.append(0)
            continue
        if extent:
            shape.append(extent[0])
            strides.append(spec.strides[axis] * extent[1])
        axis += 1
    return spec.view((*shape, *spec.shape[axis:]), (*strides, *spec.strides[axis:]))


@functools.lru_cache(PLANS_KEPT)
def locate(spec: Spec, picks: Picks) -> tuple[Spec, int]:
    """The picked view, and the bytes before it. Plans ignore where it starts, which a data loader changes each time."""
    axis = skip = 0
    extents: list[Any] = []
    for pick in picks:
        if pick is None:
            extents.append(None)
            continue
        size = spec.shape[axis]
        if isinstance(pick, tuple):
            if pick[2] is not None and pick[2] < 1:
                raise ValueError(f"index: a slice's step must be positive, not {pick[2]}; use flip to reverse an axis")
            start, stop, step = slice(*pick).indices(size)
            extents.append(((stop - start + step - 1) // step if stop > start else 0, step))
        elif -size <= pick < size:
            start = pick % size
            extents.append(())
        else:
            raise IndexError(f"index: {pick} is out of range for dim {axis} of shape {spec.shape}, of size {size}")
        skip += start * spec.byte_strides[axis]
        axis += 1
    view = _picked(spec, *extents)
    return view, skip if view.size else 0


def pick(tensor: Tensor, picks: Picks) -> Tensor:
    """Basic indexing of the leading axes."""
    spec, skip = locate(tensor.spec, picks)
    return view_of(tensor, spec, skip)


def to_layout(tensor: Tensor, layout: Layout) -> Tensor:
    if tensor.layout is layout:
        return tensor
    result = view_of(tensor, tensor.spec.view(tensor.shape, tensor.spec.strides, layout))
    if current_device.is_watched():
        name = "tilize" if layout is TILE else "untilize"
        on_card.run(name, [tensor], [result], work=COPY)
    return result
