"""Qwen3: a Llama whose query heads and key heads are normalised."""

from pathlib import Path
from typing import Any

from ttml import device
from ttml.autograd import Function, Tensor, no_grad
from ttml.core.utils import MemoryUsageTracker
from ttml.device.tensor.layout import round_up
from ttml.models.hf_weights import Layout
from ttml.models.kv_cache import KvCache
from ttml.models.llama.config import rope_params_of
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.qwen3.attention import PastKeyValues, Qwen3RMSNorm
from ttml.models.qwen3.config import Qwen3Config
from ttml.models.qwen3.safetensors_loader import layout, load_from_safetensors
from ttml.models.qwen3.transformer import Qwen3Block
from ttml.models.transformer import BaseTransformer, Mask, WeightTyingType
from ttml.modules import Embedding, ModuleList


class _MemorySnapshot(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, place: str) -> device.Tensor:
        ctx.place = place
        MemoryUsageTracker.snapshot(f"AFTER_{place}_FWD")
        return x.value

    @staticmethod
    def backward(ctx: Any, grad: device.Tensor) -> device.Tensor:
        MemoryUsageTracker.snapshot(f"AFTER_{ctx.place}_BWD")
        return grad


class Qwen3(BaseTransformer):
    """With `track_memory`, a running `MemoryUsageTracker` gets a snapshot after every so many blocks, both ways."""

    def __init__(self, config: Qwen3Config, track_memory: int = 0) -> None:
        self.config, self.context_length, self.track_memory = config, config.max_position_embeddings, track_memory
        self.fc = gpt_linear(config.hidden_size, config.vocab_size, has_bias=False)
        self.tok_emb = Embedding(round_up(config.vocab_size), config.hidden_size)
        if config.weight_tying is WeightTyingType.Enabled:
            self.tok_emb.weight = self.fc.weight
        rope_params = rope_params_of(config)
        self.blocks = ModuleList(
            Qwen3Block(config, layer, rope_params=rope_params) for layer in range(config.num_hidden_layers)
        )
        self.ln_fc = Qwen3RMSNorm(config.hidden_size, config.rms_norm_eps)

    def load_from_safetensors(self, folder: str | Path) -> None:
        """Take the weights in the files of a Hugging Face Qwen3."""
        load_from_safetensors(self, folder, self.config)

    def hf_layout(self) -> Layout:
        return layout(self.config)

    def _tracked(self, x: Tensor, place: str) -> Tensor:
        return _MemorySnapshot.apply(x, place) if self.track_memory and MemoryUsageTracker.capture else x

    def embed(self, ids: Tensor, start: int, mask: Mask = None) -> Tensor:
        return self._tracked(super().embed(ids, start), "EMBEDDING")

    def _through_block(self, layer: int, block: Any, x: Tensor, mask: Mask, kv_cache: KvCache | None) -> Tensor:
        if kv_cache is None:
            x = super()._through_block(layer, block, x, mask, None)
        else:
            x = block(x, mask, kv_cache, kv_cache.length)
        return self._tracked(x, f"LAYER_{layer}") if self.track_memory and (layer + 1) % self.track_memory == 0 else x

    def final_norm(self, x: Tensor) -> Tensor:
        return self._tracked(self.ln_fc(x), "NORM")

    def logits(self, hidden: Tensor) -> Tensor:
        return self._tracked(self.fc(hidden), "LM_HEAD")

    def forward(  # type: ignore[override]
        self,
        input: Tensor,
        mask: Mask = None,
        past_key_values: KvCache | PastKeyValues | None = None,
        new_tokens: int | None = None,
        *,
        kv_cache: KvCache | None = None,
        last_only: bool = False,
        **ignored: Any,
    ) -> Tensor:
        """As any transformer's, but the cache may be the script's own, whose mask is then passed on as it is."""
        if past_key_values is None or isinstance(past_key_values, KvCache):
            return super().forward(input, mask, past_key_values or kv_cache, new_tokens, last_only=last_only)
        start = past_key_values.get_seq_length()
        with no_grad():
            x = self.embed(self._checked(input, start), start)
            for block in self.blocks:
                x = block(x, mask, past_key_values, start)
            return self.logits(self.final_norm(x[:, :, -1:] if last_only else x))
