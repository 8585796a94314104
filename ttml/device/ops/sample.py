"""Drawing tokens. The largest logit after Gumbel noise is added is a draw from their softmax."""

import random
from collections.abc import Sequence

import numpy as np

from ttml.device.kernels.special import random_bits
from ttml.device.kernels.tracing import Block
from ttml.device.mesh import PerChip, shards
from ttml.device.numerics.dtypes import UINT32, Array
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.ops.layer_checks import require_floats, require_integers, spec_of
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import COLUMN, ELEMENT, Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import broadcast_shapes


@Kernel
def _sample(logits: Block, mask: Block, temperature: Block, seed: Block, element: Block, column: Block) -> Block:
    scores = logits
    if temperature is not None:
        uniform = ((random_bits(element, seed) >> 9) + 0.5) * 2.0**-23  # never 0 or 1
        scores = scores - temperature * np.log(-np.log(uniform))
    if mask is not None:  # scaled with the noise, so that no temperature lets padding through
        scores = scores - (mask if temperature is None else mask * np.maximum(temperature, 1))
    beaten = scores < scores.max(axis=-1, keepdims=True)
    return np.where(beaten, logits.shape[-1] - 1, column).min(axis=-1, keepdims=True)


@planner
def _plan_sample(logits: Spec, mask: Spec | None) -> Spec:
    require_floats("sample", logits=logits)
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"sample: logits of shape {logits.shape} have no token to choose along their last axis")
    if mask and broadcast_shapes("sample's mask", logits.shape, mask.shape) != logits.shape:
        raise ValueError(f"sample: a mask of shape {mask.shape} does not broadcast to the logits' {logits.shape}")
    return make_spec((*logits.shape[:-1], 1), UINT32, ROW_MAJOR)


def _seed(logits: Tensor, seed: int, seed_axes: Sequence[int]) -> int:
    def on_chip(position: int) -> int:
        """Callers count their seeds 0, 1, 2, ...; a generator makes unrelated streams of them."""
        return random.Random(int(seed) % 2**64 + (position << 64)).getrandbits(63)

    if current_device.mesh is None:
        return on_chip(0)
    axes = {each for axis in seed_axes for each in current_device.mesh.axes(axis)} | set(
        shards.differing_axes([logits])
    )
    return PerChip(sorted(axes), on_chip) if axes else on_chip(0)


def sample(logits: Tensor, temperature: float, seed: int, mask: Tensor | None, seed_axes: Sequence[int]) -> Tensor:
    if not 0 <= temperature < np.inf:
        raise ValueError(f"sample: temperature is {temperature}; it must be finite, and zero (greedy) or more")
    out = allocate(_plan_sample(logits.spec, spec_of(mask)))
    return _sample(logits, mask, float(temperature) or None, _seed(logits, seed, seed_axes), ELEMENT, COLUMN, out=out)


def _rows_at(logits: Array, positions: Array, out: Array) -> None:
    check_range("sample", "position", positions, logits.shape[2])
    out[...] = np.take_along_axis(logits, positions.reshape(-1, 1, 1, 1), axis=2)


def rows_at(logits: Tensor, positions: Tensor) -> Tensor:
    """One row of `logits` [B, 1, S, V] for each sequence, as [B, 1, 1, V]."""
    require_integers("sample", "positions", positions.spec)
    shape = logits.shape
    if len(shape) != 4 or positions.spec.size != shape[0]:
        raise ValueError(f"sample: logits {shape} and positions {positions.shape} must be [B, 1, S, V] and B values")
    return run_on_host(_rows_at, (logits, positions), make_spec((*shape[:2], 1, shape[3]), logits.dtype))[0]
