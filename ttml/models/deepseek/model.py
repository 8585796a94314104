"""DeepSeek-V3: latent attention, and after the first blocks a mixture of experts."""

from typing import Any

from ttml import ops
from ttml.autograd import Tensor
from ttml.device.tensor.layout import round_up
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.deepseek.moe import MoE
from ttml.models.deepseek.transformer import DeepSeekBlock
from ttml.models.kv_cache import KvCache
from ttml.models.llama.transformer import RMSNormLayer
from ttml.models.transformer import BaseTransformer, Mask
from ttml.modules import Embedding, LinearLayer, ModuleList


class DeepSeek(BaseTransformer):
    """Its vocabulary, and so its logits, are padded to a multiple of 32."""

    is_static = False  # the tokens decide which experts run

    def __init__(self, config: DeepSeekConfig) -> None:
        self.config, self.context_length = config, config.max_seq_len
        self.padded_vocab_size = round_up(config.vocab_size)
        self.tok_emb = Embedding(self.padded_vocab_size, config.dim)
        rope_params = ops.rope.build_rope_params(config.max_seq_len, config.qk_rope_head_dim, config.rope_theta)
        self.blocks = ModuleList(DeepSeekBlock(layer, config, rope_params) for layer in range(config.n_layers))
        self.norm = RMSNormLayer(config.dim)
        self.head = LinearLayer(config.dim, self.padded_vocab_size, has_bias=False)

    fc: Any = property(lambda self: self.head)
    ln_fc: Any = property(lambda self: self.norm)

    def get_moe_layers(self) -> list[MoE]:
        return [module for module in self.modules() if isinstance(module, MoE)]

    def forward(
        self,
        tokens: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        new_tokens: int | None = None,
        *,
        last_only: bool = False,
    ) -> Tensor:
        """Ids [B, 1, 1, S] to logits [B, 1, S, padded_vocab_size]."""
        return super().forward(tokens, mask, kv_cache, new_tokens, last_only=last_only)
