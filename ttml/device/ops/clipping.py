"""The norm of many tensors taken as one vector, and the factor that clips it. Nothing is read back to the host."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ttml.device.card import cards
from ttml.device.card.program import ARITHMETIC, EXP_CYCLES, SERIES_CYCLES, Compute, tile_count
from ttml.device.kernels.tracing import Block
from ttml.device.mesh.shards import sharding_of
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.collectives import total_over_shards
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty, full
from ttml.device.ops.elementwise import multiply
from ttml.device.ops.views import slice_dim, view_reshape
from ttml.device.runtime import foreach, on_card
from ttml.device.runtime.capture import traced
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE

Pairs = Sequence[tuple[Tensor, Tensor]]
POWER = Compute(14, SERIES_CYCLES + EXP_CYCLES)  # ttnn takes a logarithm and an exponential even for squares


@Kernel
def _norm_part(x: Block, *, order: float) -> Block:
    if order == math.inf:
        return abs(x).max(axis=-1, keepdims=True).max(axis=0)
    powers = x * x if order == 2 else abs(x) if order == 1 else np.power(abs(x), order)
    return powers.sum(axis=-1, keepdims=True).sum(axis=0)


@Kernel
def _clip_factor(parts: Block, max_norm: Block, *, order: float) -> tuple[Block, Block]:
    if order == math.inf:
        norm = parts.max(axis=-1, keepdims=True)
    else:
        total = parts.sum(axis=-1, keepdims=True)
        norm = np.sqrt(total) if order == 2 else np.power(total, 1 / order)
    return norm, np.minimum(max_norm / (norm + 1e-6), 1)


def square_sum(tensor: Tensor) -> Tensor:
    return _norm_part(tensor, order=2.0, dtype=FLOAT32)


def _norm_parts(pairs: Pairs, order: float) -> Tensor:
    """A float32 vector of each gradient's sum of powers, or its largest magnitude for the infinite order.

    Each gradient comes with its weight, which knows whether the chips of a mesh hold parts of it.
    """
    pairs = [pair for pair in pairs if pair[0].spec.size]
    if not pairs:
        return full((1,), 0, FLOAT32)
    parts = empty((len(pairs),), FLOAT32)
    for number, (grad, weight) in enumerate(pairs):
        cell = view_reshape(slice_dim(parts, 0, number, number + 1), (1,) * len(grad.spec.shape))
        if current_device.mesh and sharding_of(weight):
            partial = _norm_part(grad, order=order, dtype=FLOAT32)
            copy_into(cell, total_over_shards(partial, weight, "max" if order == math.inf else "sum"))
        else:
            _norm_part(grad, order=order, out=cell)
    return parts


def _own_parts(order: float, *grads: Tensor) -> list[Tensor]:
    return [_norm_parts([(grad, grad) for grad in grads], order)]


def _measure(pairs: Pairs, max_norm: float, order: float) -> tuple[Tensor, Tensor]:
    together = not current_device.mesh and traced(_own_parts, (order,), [grad for grad, _ in pairs])
    norm, factor = _clip_factor.several(together[0] if together else _norm_parts(pairs, order), max_norm, order=order)
    return view_reshape(norm, (1, 1, 1, 1)), view_reshape(factor, ())


def _a_core_each(pairs: Pairs) -> Iterator[tuple[list[Tensor], dict[str, Any]]]:
    """As many gradients as there are cores, with the details of a program that gives each to one core."""
    cores = cards.current().cores
    for first in range(0, len(pairs), cores):
        grads = [grad for grad, _ in pairs[first : first + cores]]
        tiles = [tile_count(each.spec.shape) for each in grads]
        extent = sum(tiles) * TILE_SIDE, TILE_SIDE
        yield grads, {"extent": extent, "units": len(grads), "largest_unit": max(tiles), "basis": "source"}


def _clip_on_card(result: tuple[Tensor, Tensor], pairs: Pairs, max_norm: float, order: float) -> None:
    """The card also scales the gradients here, in place."""
    (norm, factor), groups = result, list(_a_core_each(pairs))
    parts = [on_card.temporary((len(grads), 1, 1), FLOAT32) for grads, _ in groups]
    for (grads, details), part in zip(groups, parts, strict=True):
        on_card.step("clip_norm", grads, part, work=POWER, **details)
    on_card.step("clip_factor", parts, norm, work=POWER)
    on_card.step("clip_factor", [on_card.step("clip_factor", [on_card.step("clip_factor", [norm])])], factor)
    for grads, details in groups:
        on_card.run("clip_scale", [*grads, factor], [], updates=grads, work=ARITHMETIC, **details)


_measure_and_clip = on_card.declared_by(_clip_on_card)(_measure)


def measure(pairs: Pairs, max_norm: float, order: float) -> tuple[Tensor, Tensor]:
    """The norm as [1, 1, 1, 1], and at rank 0 the factor that brings it down to `max_norm`."""
    if current_device.mesh and any(sharding_of(weight) for _, weight in pairs):  # which tt-train cannot clip
        return _measure(pairs, max_norm, order)
    return _measure_and_clip(pairs, max_norm, order)


@on_card.declared_by(lambda result, grad, factor: on_card.share(result, grad))
def scaled(grad: Tensor, factor: Tensor) -> Tensor:
    """`grad` times the factor from `measure`."""
    return multiply(grad, factor, dtype=grad.spec.dtype)


_scale = Kernel(lambda grad, factor: grad * factor, "multiply", in_place=True)


def scale_in_place(grads: list[Tensor], factor: Tensor) -> Sequence[int]:
    """`scaled` with one launch, for gradients of one dtype. Returns the places of those that it could overwrite."""
    return foreach.overwrite(_scale, [grads, factor], (grads[0].spec.dtype,)) if grads and foreach.is_allowed() else ()
