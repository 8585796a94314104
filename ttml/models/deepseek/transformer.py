"""A DeepSeek block."""

import numpy as np

from ttml import device, ops
from ttml.autograd import Tensor
from ttml.device import settings
from ttml.device.ops import sharding
from ttml.device.runtime import dry
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.deepseek.mla import MultiHeadLatentAttention
from ttml.models.deepseek.moe import MoE
from ttml.models.deepseek.moe_sparse_ep import SparseMoEEP
from ttml.models.kv_cache import KvCache
from ttml.models.llama.transformer import LlamaMLP, RMSNormLayer
from ttml.models.transformer import Mask
from ttml.modules import AbstractModuleBase
from ttml.ops.rotary import RotaryEmbeddingParams

DeepSeekMLP = LlamaMLP


def stricter_than_causal(mask: Tensor | device.Tensor, length: int) -> device.Tensor | None:
    """The keys that both `mask` and causal attention let a query see, or None if `mask` hides no further one."""
    visible, causal = mask.value if isinstance(mask, Tensor) else mask, np.tri(length, dtype=bool)
    if dry.active():
        return None
    both = (sharding.to_whole(visible)[..., :length, :length] != 0) & causal
    return None if (both == causal).all() else sharding.from_whole(both, visible)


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
        """Without a cache, attention is always causal, as in tt-train, and a mask can only hide more."""
        if kv_cache is None and isinstance(mask, Tensor | device.Tensor):
            stricter = stricter_than_causal(mask, x.shape[2])
            mask = None if settings.current().numerics == "hardware" else stricter  # tt-train's never reads the mask
        x = ops.binary.add(x, self.attn(self.attn_norm(x), mask, kv_cache, layer_idx, new_tokens))
        return ops.binary.add(x, self.ffn(self.ffn_norm(x)))
