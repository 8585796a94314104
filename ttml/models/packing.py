"""Sequences that do not each start a row of their own: packed together, or padded on the left."""

from dataclasses import dataclass, field

import numpy as np

from ttml import device
from ttml.autograd import Tensor
from ttml.device.numerics.dtypes import UINT32
from ttml.device.ops import sharding
from ttml.device.ops.indexing import embedding
from ttml.device.ops.rotary import Tables
from ttml.device.ops.views import slice_dim
from ttml.device.runtime import dry
from ttml.ops.rotary import RotaryEmbeddingParams


@dataclass(eq=False)
class Packing:
    """Given to a transformer in place of its mask. Attention is causal, and only the `outputs` get logits."""

    outputs: Tensor  # [1, 1, N]: places in the input, counted through its rows; the logits are [1, 1, N, V]
    positions: Tensor | None = None  # [B, 1, S]: each token's in its own sequence; None if each row is one sequence
    visible: device.Tensor | None = None  # [B, 1, S, S]: zero where a key is of another sequence than the query
    _tables: dict[RotaryEmbeddingParams, Tables] = field(default_factory=dict, init=False, repr=False)

    def rope_tables(self, params: RotaryEmbeddingParams) -> Tables:
        """The rows of RoPE's tables at these positions, looked up once for all layers."""
        if self.positions is None:
            return params.tables
        if params not in self._tables:
            cos, sin = (embedding(self.positions.value, each) for each in params.tables[:2])
            self._tables[params] = params.tables._replace(cos=cos, sin=sin)
        return self._tables[params]


def positions_after_padding(ids: Tensor, mask: Tensor | device.Tensor, start: int) -> Tensor | None:
    """Each token's position, counted from the first key that a later token sees. None if that is always key 0."""
    visible = mask.value if isinstance(mask, Tensor) else mask
    if dry.active() or len(visible.shape) != 4 or not visible.spec.size:
        return None
    queries, keys = ids.shape[3], start + ids.shape[3]
    if sharding.to_whole(slice_dim(slice_dim(visible, 3, 0, 1), 2, visible.shape[2] - 1, visible.shape[2])).all():
        return None
    later = np.tri(queries, keys, start - 1, bool)  # padding is often let see itself, so that no row is empty
    seen = ((sharding.to_whole(visible)[..., :keys] != 0) & later).any(axis=(1, 2))
    padding = np.where(seen.any(1), seen.argmax(1), keys - 1)
    if not padding.any():
        return None
    positions = np.maximum(np.arange(start, keys) - padding[:, None, None, None], 0)
    return Tensor(sharding.from_whole(np.broadcast_to(positions, sharding.whole_shape(ids.value)), ids.value, UINT32))
