"""The keys and values of the tokens so far, so that generating another costs one position and not all of them."""

from dataclasses import dataclass

from ttml import device
from ttml.autograd import Tensor
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.views import slice_dim
from ttml.device.runtime import dry

SMALLEST_CAPACITY = 256


@dataclass(frozen=True)
class KvCacheConfig:
    num_layers: int
    batch_size: int
    num_groups: int
    max_seq_len: int
    head_dim: int


@dry.restored
class KvCache:
    """Without a `config`, it takes its sizes from the model that fills it, and doubles when it is full.

    New positions are written where nothing has read yet, so the tensors that it has handed out never change.
    """

    def __init__(self, config: KvCacheConfig | None = None) -> None:
        self.config = config
        self.reset()

    def reset(self) -> None:
        """Forget every position."""
        self.length = 0
        self._stores: dict[tuple[int, str], device.Tensor] = {}

    def get_cache_position(self) -> int:
        return self.length

    def update(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store a layer's new keys and values [B, G, S, D], and return them after all of the earlier ones."""
        return self._extended(layer, "keys", key.value), self._extended(layer, "values", value.value)

    def advance(self, count: int) -> None:
        """Move on by `count` positions, once every layer has stored them."""
        self.length += count

    def _extended(self, layer: int, kind: str, new: device.Tensor) -> Tensor:
        batch, groups, count, width = new.spec.shape
        start, stop = self.length, self.length + count
        store = self._stores.get((layer, kind))
        if start and (store is None or (*store.shape[:2], store.shape[3]) != (batch, groups, width)):
            raise ValueError(f"KvCache: {kind} {new.shape} of layer {layer} do not continue what it holds; reset() it")
        if store is None or not start or stop > store.shape[2]:
            larger = empty((batch, groups, self._capacity(layer, new, stop), width), new.dtype)
            if store is not None and start:
                copy_into(slice_dim(larger, 2, 0, start), slice_dim(store, 2, 0, start), "grow_cache")
            store = self._stores[layer, kind] = larger
        copy_into(slice_dim(store, 2, start, stop), new, "update_cache")
        return Tensor(slice_dim(store, 2, 0, stop))

    def _capacity(self, layer: int, new: device.Tensor, needed: int) -> int:
        if (config := self.config) is None:
            return max(SMALLEST_CAPACITY, 1 << (needed - 1).bit_length())
        fits = (*new.shape[:2], new.shape[3]) == (config.batch_size, config.num_groups, config.head_dim)
        if not fits or layer >= config.num_layers or needed > config.max_seq_len:
            raise ValueError(f"KvCache: {needed} positions like {new.shape} in layer {layer} do not fit {config}")
        return config.max_seq_len
