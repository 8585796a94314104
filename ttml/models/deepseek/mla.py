"""Multi-head latent attention (DeepSeek-AI, 2024): every head's keys and values grow from one narrow vector."""

from ttml import ops
from ttml.autograd import Tensor
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.kv_cache import KvCache
from ttml.models.llama.transformer import RMSNormLayer
from ttml.models.transformer import Mask, attend, position_in, rotated
from ttml.modules import AbstractModuleBase, LinearLayer
from ttml.ops import flat
from ttml.ops.rotary import RotaryEmbeddingParams


class MultiHeadLatentAttention(AbstractModuleBase):
    """A query or key is a plain part, and then a part that RoPE turns. All heads share the turned part of the key."""

    def __init__(self, config: DeepSeekConfig, rope_params: RotaryEmbeddingParams) -> None:
        self.n_heads, self.rope_params = config.n_heads, rope_params
        self.q_lora_rank, self.kv_lora_rank = config.q_lora_rank, config.kv_lora_rank
        self.qk_nope_head_dim, self.qk_rope_head_dim = config.qk_nope_head_dim, config.qk_rope_head_dim
        self.qk_head_dim, self.v_head_dim = config.qk_nope_head_dim + config.qk_rope_head_dim, config.v_head_dim

        if self.q_lora_rank:
            self.wq_a = LinearLayer(config.dim, self.q_lora_rank, has_bias=False)
            self.q_norm = RMSNormLayer(self.q_lora_rank)
            self.wq_b = LinearLayer(self.q_lora_rank, self.n_heads * self.qk_head_dim, has_bias=False)
        else:
            self.wq = LinearLayer(config.dim, self.n_heads * self.qk_head_dim, has_bias=False)
        self.wkv_a = LinearLayer(config.dim, self.kv_lora_rank + self.qk_rope_head_dim, has_bias=False)
        self.kv_norm = RMSNormLayer(self.kv_lora_rank)
        grown = self.n_heads * (self.qk_nope_head_dim + self.v_head_dim)
        self.wkv_b = LinearLayer(self.kv_lora_rank, grown, has_bias=False)
        self.wo = LinearLayer(self.n_heads * self.v_head_dim, config.dim, has_bias=False)

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int = 0,
        new_tokens: int | None = None,
    ) -> Tensor:
        plain, turned, start = self.qk_nope_head_dim, self.qk_rope_head_dim, position_in(kv_cache)
        queries = self.wq_b(self.q_norm(self.wq_a(x))) if self.q_lora_rank else self.wq(x)
        query_plain, query_turned = flat.split(
            ops.multi_head_utils.split_heads(queries, self.n_heads), (plain, turned), -1
        )
        query = flat.cat((query_plain, rotated(query_turned, self.rope_params, mask, start)), -1)

        latent, key_turned = flat.split(self.wkv_a(x), (self.kv_lora_rank, turned), -1)
        grown = ops.multi_head_utils.split_heads(self.wkv_b(self.kv_norm(latent)), self.n_heads)
        key_plain, value = flat.split(grown, (plain, self.v_head_dim), -1)
        shared = flat.broadcast_to(rotated(key_turned, self.rope_params, mask, start), query_turned.shape)
        key = flat.cat((key_plain, shared), -1)
        y: Tensor = self.wo(attend(query, key, value, mask, kv_cache, layer_idx, new_tokens))
        return y
