"""A DeepSeek block."""

from ttml import ops
from ttml.autograd import Tensor
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.deepseek.mla import MultiHeadLatentAttention
from ttml.models.deepseek.moe import MoE
from ttml.models.deepseek.moe_sparse_ep import SparseMoEEP
from ttml.models.kv_cache import KvCache
from ttml.models.llama.transformer import LlamaMLP, RMSNormLayer
from ttml.models.packing import Packing
from ttml.models.transformer import Mask
from ttml.modules import AbstractModuleBase
from ttml.ops.rotary import RotaryEmbeddingParams

DeepSeekMLP = LlamaMLP


class DeepSeekBlock(AbstractModuleBase):
    def __init__(self, layer_id: int, config: DeepSeekConfig, rope_params: RotaryEmbeddingParams) -> None:
        self.attn = MultiHeadLatentAttention(config, rope_params)
        self.ffn: AbstractModuleBase
        if layer_id < config.n_dense_layers:
            self.ffn = DeepSeekMLP(config.dim, config.inter_dim)
        else:
            self.ffn = SparseMoEEP(config, axis_name=config.moe_axis_name) if config.moe_axis_name else MoE(config)
        self.attn_norm = RMSNormLayer(config.dim)
        self.ffn_norm = RMSNormLayer(config.dim)

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int = 0,
        new_tokens: int | None = None,
    ) -> Tensor:
        """Without a cache, attention is causal whatever the mask, as in tt-train. Packed sequences stay apart."""
        mask = mask if kv_cache is not None or isinstance(mask, Packing) else None
        x = ops.binary.add(x, self.attn(self.attn_norm(x), mask, kv_cache, layer_idx, new_tokens))
        return ops.binary.add(x, self.ffn(self.ffn_norm(x)))
