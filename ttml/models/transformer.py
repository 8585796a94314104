"""What every transformer shares: the path from token ids through the blocks to logits."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from ttml import device
from ttml.autograd import Tensor, no_grad
from ttml.device.ops.attention import AttentionOptions
from ttml.device.ops.views import slice_dim
from ttml.models.hf_weights import Layout, linear_parts
from ttml.models.kv_cache import KvCache
from ttml.models.packing import Packing
from ttml.models.recompute import ConfigEnum, RunnerType, memory_efficient_runner
from ttml.modules import AbstractModuleBase
from ttml.ops import flat, heads, rotary, sdpa
from ttml.ops.operands import optional
from ttml.ops.random import draw_mask

Mask = Tensor | device.Tensor | Packing | None


class WeightTyingType(ConfigEnum):
    Disabled = 0
    Enabled = 1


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
        if hasattr(config, name) and not isinstance(getattr(config, name), kind):
            raise TypeError(f"{owner}: {name} is {getattr(config, name)!r}; use {' or '.join(map(str, kind))}")


def check_multiple(config: Any, name: str, divisor: int, what: str) -> None:
    if (size := getattr(config, name)) % divisor:
        raise ValueError(
            f"{type(config).__name__}: {name} must be divisible by {what}; {size} is no multiple of {divisor}"
        )


def position_in(kv_cache: KvCache | None) -> int:
    return 0 if kv_cache is None else kv_cache.length


def rotated(x: Tensor, params: rotary.RotaryEmbeddingParams, mask: Mask, start: int) -> Tensor:
    """RoPE, from position `start` or at the positions of packed sequences."""
    return rotary.rotate(x, mask.rope_tables(params) if isinstance(mask, Packing) else params.tables, start)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Mask,
    kv_cache: KvCache | None = None,
    layer_idx: int = 0,
    new_tokens: int | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """Attention over these positions and any cached before them, with its heads fused. `dropout` is of its weights.

    The cache gains the first `new_tokens` positions, and is read as far as the mask is wide.
    """
    is_causal = mask is None or isinstance(mask, Packing)
    mask = mask.visible if isinstance(mask, Packing) else mask
    if kv_cache is not None:
        seen = kv_cache.length + key.shape[2] if mask is None else mask.shape[-1]
        kv_cache.update(layer_idx, key.value, value.value, key.shape[2] if new_tokens is None else new_tokens)
        key, value = kv_cache.first(layer_idx, seen)
    op, offset = "scaled_dot_product_attention", key.shape[2] - query.shape[2] if is_causal else None
    options = AttentionOptions(None, offset, optional(op, mask), dropout=draw_mask(op, query.value, dropout))
    return heads.join_heads(sdpa.attend(query, key, value, options))


class BaseTransformer(AbstractModuleBase):
    """A subclass has the token table `tok_emb`, its `blocks`, the last norm `ln_fc` and the head `fc`."""

    config: Any
    tok_emb: Any
    blocks: Sequence[Any]
    ln_fc: Any
    fc: Any
    context_length: int
    is_static = True  # whether inputs of one shape always launch the same programs, so that a step can be replayed

    @property
    def runner_type(self) -> RunnerType:
        """The config's, which may be changed or replaced at any time."""
        runner_type: RunnerType = self.config.runner_type
        return runner_type

    @runner_type.setter
    def runner_type(self, runner_type: RunnerType) -> None:
        self.config = dataclasses.replace(self.config, runner_type=runner_type)

    def hf_layout(self) -> Layout:
        """Where the parameters are in Hugging Face's files, if it has this architecture."""
        return {}

    def linear_aliases(self) -> dict[str, tuple[str, range | None]]:
        """Hugging Face's names of the linear layers: each one's name here, and its rows if it is a part of that."""
        return {
            part.module: (name, range(stop - part.shape[0], stop) if len(parts) > 1 else None)
            for name, parts in linear_parts(self).items()
            for part, stop in zip(parts, itertools.accumulate(part.shape[0] for part in parts), strict=True)
        }

    def embed(self, ids: Tensor, start: int, mask: Mask = None) -> Tensor:
        x: Tensor = self.tok_emb(ids)
        padding = getattr(self.config, "padding_idx", None)
        if padding is None or not x.requires_grad:
            return x
        return flat.where(flat.reshape(ids, (*x.shape[:3], 1)) == padding, x.detach(), x)

    def through_blocks(self, x: Tensor, mask: Mask = None, kv_cache: KvCache | None = None) -> Tensor:
        if kv_cache is not None:
            kv_cache.serve(len(self.blocks))
        for layer, block in enumerate(self.blocks):
            x = self._through_block(layer, block, x, mask, kv_cache)
        return x

    def _through_block(self, layer: int, block: Any, x: Tensor, mask: Mask, kv_cache: KvCache | None) -> Tensor:
        y: Tensor
        if kv_cache is not None:
            y = block(x, mask, kv_cache, layer, x.shape[2])
        elif self.config.runner_type is RunnerType.MemoryEfficient:
            y = memory_efficient_runner(block, x, mask)
        else:
            y = block(x, mask)
        return y

    def final_norm(self, x: Tensor) -> Tensor:
        normal: Tensor = self.ln_fc(x)
        return normal

    def logits(self, hidden: Tensor) -> Tensor:
        result: Tensor = self.fc(hidden)
        return result

    def whole_logits(self, hidden: Tensor) -> Tensor:
        """`logits`, gathered if the vocabulary is split over the mesh."""
        return self.logits(hidden)

    def forward(
        self,
        input: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        new_tokens: int | None = None,
        *,
        last_only: bool = False,
    ) -> Tensor:
        """Ids [B, 1, 1, S] to logits [B, 1, S, V], or with `last_only` to those of the last real position.

        With a cache, no gradients are recorded. Only the first `new_tokens` ids are real; the rest get zeros.
        """
        if kv_cache is None:
            return self._logits_of(input, mask, None, last_only)
        if isinstance(mask, Packing):
            raise ValueError(f"{self._name}: packed sequences cannot share a kv_cache; pad them on the left instead")
        with no_grad():
            ids, mask = self._unpadded(input, mask, kv_cache.length, new_tokens)
            logits, padding = self._logits_of(ids, mask, kv_cache, last_only), input.shape[3] - ids.shape[3]
            return flat.pad(logits, (0, 0, 0, padding)) if padding and not last_only else logits

    def _logits_of(self, ids: Tensor, mask: Mask, kv_cache: KvCache | None, last_only: bool) -> Tensor:
        start = position_in(kv_cache)
        x = self.through_blocks(self.embed(self._checked(ids, start), start, mask), mask, kv_cache)
        if isinstance(mask, Packing):
            x = flat.embedding(mask.outputs, flat.reshape(x, (1, 1, -1, x.shape[3])))
        return self.logits(self.final_norm(x[:, :, -1:] if last_only and x.shape[2] > 1 else x))

    def _checked(self, ids: Tensor, start: int) -> Tensor:
        if not isinstance(ids, Tensor):
            raise TypeError(f"{self._name}: token ids are a {type(ids).__name__}; give a Tensor of integers")
        if len(ids.shape) != 4 or ids.shape[1:3] != (1, 1):
            raise ValueError(f"{self._name}: token ids have shape {ids.shape}; reshape them to [batch, 1, 1, length]")
        if not start < start + ids.shape[3] <= self.context_length:
            tokens = f"{ids.shape[3]} tokens" + (f" after {start} cached ones" if start else "")
            raise ValueError(f"{self._name}: {tokens} do not fit; a sequence has 1 to {self.context_length} tokens")
        return ids

    def _unpadded(
        self, ids: Tensor, mask: Tensor | device.Tensor | None, start: int, new_tokens: int | None
    ) -> tuple[Tensor, Mask]:
        given = ids.shape[-1]
        count = given if new_tokens is None else new_tokens
        if not 0 < count <= given:
            raise ValueError(f"{self._name}: new_tokens is {count}; the input has room for 1 to {given}")
        if count < given:
            ids = Tensor(slice_dim(ids.value, -1, 0, count))
        if mask is None:
            return ids, None
        if mask.shape[-2] != given or mask.shape[-1] < start + count:
            raise ValueError(
                f"{self._name}: a mask of shape {mask.shape} needs a row for each of the {given} input positions "
                f"and a column for each of {start + count} keys; None is causal"
            )
        rows = slice_dim(mask.value if isinstance(mask, Tensor) else mask, -2, 0, count)
        return ids, Tensor(slice_dim(rows, -1, 0, start + count))
