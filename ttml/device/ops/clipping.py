"""The norm of many tensors taken as one vector, and the factor that clips it. Nothing is read back to the host."""

import math
from collections.abc import Sequence

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.mesh.shards import sharding_of
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.collectives import total_over_shards
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty, full
from ttml.device.ops.views import slice_dim, view_reshape
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor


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


def norm_parts(pairs: Sequence[tuple[Tensor, Tensor]], order: float) -> Tensor:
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


def clip_factor(parts: Tensor, max_norm: float, order: float) -> tuple[Tensor, Tensor]:
    """The norm as [1, 1, 1, 1], and at rank 0 the factor that brings it down to `max_norm`."""
    norm, factor = _clip_factor.several(parts, max_norm, order=order)
    return view_reshape(norm, (1, 1, 1, 1)), view_reshape(factor, ())
