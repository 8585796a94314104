"""The keys and values of the tokens so far, so that generating another costs one position and not all of them."""

from dataclasses import dataclass

from ttml import device
from ttml.autograd import Tensor
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import full
from ttml.device.ops.views import slice_dim
from ttml.device.runtime import dry

SMALLEST_CAPACITY = 256


@dataclass
class KvCacheConfig:
    num_layers: int
    batch_size: int
    num_groups: int
    max_seq_len: int
    head_dim: int


class KvCacheError(RuntimeError, ValueError):
    """Keys or values that the cache has no place for. tt-train raises a RuntimeError for these."""


@dry.restored
class KvCache:
    """A buffer [batch, groups, positions, head size] of keys, and one of values, for each layer.

    Give a `KvCacheConfig`, or its five fields, for a fixed size. With nothing, the cache takes its sizes from the
    model that fills it, and doubles when it is full. The buffers take the dtype of what is stored in them.
    """

    _keys: dict[int, device.Tensor]
    _values: dict[int, device.Tensor]

    def __init__(self, config: KvCacheConfig | int | None = None, *sizes: int, **named_sizes: int) -> None:
        if isinstance(config, int):
            config = KvCacheConfig(config, *sizes, **named_sizes)
        elif named_sizes:
            config = KvCacheConfig(**named_sizes)
        self.config = config
        self.clear()
        if config is not None:
            shape = config.batch_size, config.num_groups, config.max_seq_len, config.head_dim
            self._layers = config.num_layers
            self._keys = {layer: full(shape, 0) for layer in range(self._layers)}
            self._values = {layer: full(shape, 0) for layer in range(self._layers)}

    def reset(self) -> None:
        """Go back to position 0."""
        self.length = 0

    def clear(self) -> None:
        """Free the buffers."""
        self.length = self._layers = 0
        self._keys, self._values = {}, {}

    def empty(self) -> bool:
        return not self._keys

    def num_layers(self) -> int:
        return self._layers

    def get_cache_position(self) -> int:
        return self.length

    def get_k_cache(self, layer_idx: int) -> device.Tensor:
        """A layer's whole buffer of keys, of which `get_cache_position()` positions are filled."""
        self._check_layer(layer_idx)
        return self._keys[layer_idx]

    def get_v_cache(self, layer_idx: int) -> device.Tensor:
        self._check_layer(layer_idx)
        return self._values[layer_idx]

    def serve(self, layers: int) -> None:
        """Get ready for a model of this many layers."""
        if self.config is None and not self.length:
            self._layers = layers
        if layers != self._layers:
            raise KvCacheError(f"KvCache: it has {self._layers} layers, and the model {layers}; make one that matches")

    def update(self, layer_idx: int, key_states: device.Tensor, value_states: device.Tensor, new_tokens: int) -> int:
        """Write the first `new_tokens` rows of raw keys and values [B, G, S, D], and return the position after them.

        The cache moves to that position when its last layer is written.
        """
        self._check_layer(layer_idx)
        if not 0 < new_tokens <= (given := min(key_states.shape[2], value_states.shape[2])):
            raise KvCacheError(f"KvCache: new_tokens is {new_tokens}; the keys and values have room for 1 to {given}")
        start, stop = self.length, self.length + new_tokens
        for buffers, new in (self._keys, key_states), (self._values, value_states):
            buffer = buffers[layer_idx] = self._with_room(buffers.get(layer_idx), new, stop)
            rows = new if new_tokens == given else slice_dim(new, 2, 0, new_tokens)
            copy_into(slice_dim(buffer, 2, start, stop), rows, "update_cache")
        if layer_idx == self._layers - 1:
            self.length = stop
        return stop

    def first(self, layer_idx: int, positions: int) -> tuple[Tensor, Tensor]:
        """A layer's keys and values at its first `positions` positions."""
        keys, values = self._keys[layer_idx], self._values[layer_idx]
        if positions > keys.shape[2]:
            raise KvCacheError(f"KvCache: attention asks for {positions} positions, and it has {keys.shape[2]}")
        return Tensor(slice_dim(keys, 2, 0, positions)), Tensor(slice_dim(values, 2, 0, positions))

    def _check_layer(self, layer_idx: int) -> None:
        if not 0 <= layer_idx < self._layers:
            raise KvCacheError(f"KvCache: there is no layer {layer_idx}; it has {self._layers}")

    def _with_room(self, buffer: device.Tensor | None, new: device.Tensor, needed: int) -> device.Tensor:
        """`buffer`, or if it cannot hold `needed` positions like `new`, another with the same contents."""
        batch, groups, _, width = new.shape
        alike = buffer is not None and (*buffer.shape[:2], buffer.shape[3]) == (batch, groups, width)
        if buffer is not None and alike and needed <= buffer.shape[2] and (self.length or buffer.dtype is new.dtype):
            return buffer
        if self.length and not alike:
            raise KvCacheError(f"KvCache: keys or values {new.shape} do not continue what it holds; reset() it")
        if self.config is not None and not (alike and needed <= self.config.max_seq_len):
            raise KvCacheError(f"KvCache: {needed} positions like {new.shape} do not fit {self.config}")
        capacity = self.config.max_seq_len if self.config else max(SMALLEST_CAPACITY, 1 << (needed - 1).bit_length())
        larger = full((batch, groups, capacity, width), 0, new.dtype)
        if buffer is not None and self.length:
            copy_into(slice_dim(larger, 2, 0, self.length), slice_dim(buffer, 2, 0, self.length), "grow_cache")
        return larger
