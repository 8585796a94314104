"""Llama: RMS norms, rotary positions, grouped heads and SwiGLU."""

from dataclasses import asdict

from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.llama.config import LlamaConfig
from ttml.models.llama.projections import from_stream, token_table
from ttml.models.llama.transformer import LlamaBlock, RMSNormLayer
from ttml.models.transformer import BaseTransformer, Mask, WeightTyingType, round_up
from ttml.modules import ModuleList
from ttml.ops.rope import RopeScalingParams, build_rope_params


class Llama(BaseTransformer):
    def __init__(self, config: LlamaConfig) -> None:
        self.config, self.context_length, self.runner_type = config, config.max_position_embeddings, config.runner_type
        self.padded_vocab_size = round_up(config.vocab_size) if config.tile_aligned else config.vocab_size

        self.fc = from_stream(config, self.padded_vocab_size, gather=True)
        self.tok_emb = token_table(config, self.padded_vocab_size)
        if config.weight_tying is WeightTyingType.Enabled:
            self.tok_emb.weight = self.fc.weight
        scaling = RopeScalingParams(**asdict(config.rope_scaling))
        rope_params = build_rope_params(self.context_length, config.head_size, config.rope_theta, scaling)
        self.blocks = ModuleList(LlamaBlock(config, rope_params) for _ in range(config.num_hidden_layers))
        self.ln_fc = RMSNormLayer(config.hidden_size, config.rms_norm_eps)

    def embed(self, ids: Tensor, start: int) -> Tensor:
        x: Tensor = self.tok_emb(ids)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        normal: Tensor = self.ln_fc(x)
        return normal

    def forward(
        self,
        input: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        new_tokens: int | None = None,
        *,
        last_only: bool = False,
    ) -> Tensor:
        """Ids [B, 1, 1, S] to logits [B, 1, S, padded_vocab_size], or with `last_only` to those of the last position.

        With a cache, only the first `new_tokens` ids are real; the rest is padding and gets no logits.
        """
        return self._forward(input, mask, kv_cache, new_tokens, last_only)
