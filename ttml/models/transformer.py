"""What NanoGPT and Llama share: the path from token ids through the blocks to logits."""

from contextlib import nullcontext
from enum import Enum
from typing import Any

from ttml import device
from ttml.autograd import Tensor, no_grad
from ttml.device.ops.views import slice_dim
from ttml.device.tensor.layout import TILE_SIDE
from ttml.models.kv_cache import KvCache
from ttml.models.runner import RunnerType, memory_efficient_runner
from ttml.modules import AbstractModuleBase, ModuleList
from ttml.ops.attention import scaled_dot_product_attention
from ttml.ops.multi_head_utils import heads_fusion

Mask = Tensor | device.Tensor | None


class WeightTyingType(Enum):
    Disabled = 0
    Enabled = 1


def round_up(size: int, multiple: int = TILE_SIDE) -> int:
    return -(-size // multiple) * multiple


def check_config(config: Any, sizes: tuple[str, ...], probabilities: tuple[str, ...]) -> None:
    """Refuse the mistakes that every transformer's config can have."""
    owner = type(config).__name__
    for name in sizes:
        if not hasattr(size := getattr(config, name), "__index__") or size < 1:
            raise ValueError(f"{owner}: {name} is {size!r}; it must be a positive whole number")
    for name in probabilities:
        if not 0 <= getattr(config, name) <= 1:
            raise ValueError(f"{owner}: {name} is {getattr(config, name)}; it must be between 0 and 1")
    for name, kind in (("runner_type", RunnerType), ("weight_tying", WeightTyingType)):
        if not isinstance(getattr(config, name), kind):
            raise TypeError(f"{owner}: {name} is {getattr(config, name)!r}; use {' or '.join(map(str, kind))}")


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Mask, kv_cache: KvCache | None, layer: int) -> Tensor:
    """Attention over these positions and any cached before them, with its heads fused."""
    if kv_cache is not None:
        key, value = kv_cache.update(layer, key, value)
    return heads_fusion(scaled_dot_product_attention(query, key, value, mask))


class BaseTransformer(AbstractModuleBase):
    """A subclass has `blocks` and the head `fc`, and says how tokens are embedded and how the result is normalised."""

    config: Any
    blocks: ModuleList
    fc: Any
    context_length: int
    runner_type: RunnerType  # may be changed at any time

    def embed(self, ids: Tensor, start: int) -> Tensor:
        raise NotImplementedError

    def final_norm(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def hidden_states(
        self, ids: Tensor, mask: Mask = None, kv_cache: KvCache | None = None, new_tokens: int | None = None
    ) -> Tensor:
        """Ids [B, 1, 1, S] to what the head reads, [B, 1, S, E]. With a cache, no gradients are recorded."""
        if kv_cache is not None:
            with no_grad():
                return self._continued(ids, mask, kv_cache, new_tokens)
        x = self.embed(self._checked(ids, 0), 0)
        recompute = self.runner_type is RunnerType.MemoryEfficient
        for block in self.blocks:
            x = memory_efficient_runner(block, x, mask) if recompute else block(x, mask)
        return self.final_norm(x)

    def logits(self, hidden: Tensor) -> Tensor:
        result: Tensor = self.fc(hidden)
        return result

    def _forward(
        self, ids: Tensor, mask: Mask, kv_cache: KvCache | None, new_tokens: int | None, last_only: bool
    ) -> Tensor:
        hidden = self.hidden_states(ids, mask, kv_cache, new_tokens)
        with nullcontext() if kv_cache is None else no_grad():
            return self.logits(hidden[:, :, -1:] if last_only and hidden.shape[2] > 1 else hidden)

    def _checked(self, ids: Tensor, start: int) -> Tensor:
        if not isinstance(ids, Tensor):
            raise TypeError(f"{self._name}: token ids are a {type(ids).__name__}; give a Tensor of integers")
        if len(ids.shape) != 4 or ids.shape[1:3] != (1, 1):
            raise ValueError(f"{self._name}: token ids have shape {ids.shape}; reshape them to [batch, 1, 1, length]")
        if not start < start + ids.shape[3] <= self.context_length:
            tokens = f"{ids.shape[3]} tokens" + (f" after {start} cached ones" if start else "")
            raise ValueError(f"{self._name}: {tokens} do not fit; a sequence has 1 to {self.context_length} tokens")
        return ids

    def _continued(self, ids: Tensor, mask: Mask, kv_cache: KvCache, new_tokens: int | None) -> Tensor:
        start, given = kv_cache.length, ids.shape[-1]
        count = given if new_tokens is None else new_tokens
        if not 0 < count <= given:
            raise ValueError(f"{self._name}: new_tokens is {count}; the input has room for 1 to {given}")
        if count < given:
            ids = Tensor(slice_dim(ids.value, -1, 0, count))
        if mask is not None:
            if mask.shape[-2] != given or mask.shape[-1] < start + count:
                raise ValueError(
                    f"{self._name}: a mask of shape {mask.shape} needs a row for each of the {given} input positions "
                    f"and a column for each of {start + count} keys; None is causal"
                )
            rows = slice_dim(mask.value if isinstance(mask, Tensor) else mask, -2, 0, count)
            mask = slice_dim(rows, -1, 0, start + count)
        x = self.embed(self._checked(ids, start), start)
        for layer, block in enumerate(self.blocks):
            x = block(x, mask, kv_cache, layer)
        kv_cache.advance(count)
        return self.final_norm(x)
