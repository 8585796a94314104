"""A Qwen3 block. Its layers have Hugging Face's names."""

from ttml import ops
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.qwen3.attention import PastKeyValues, Qwen3Attention, Qwen3RMSNorm
from ttml.models.qwen3.config import Qwen3Config
from ttml.models.transformer import Mask
from ttml.modules import AbstractModuleBase
from ttml.ops.feed_forward import gated
from ttml.ops.rotary import RotaryEmbeddingParams

__all__ = ["Qwen3Block", "Qwen3MLP", "Qwen3RMSNorm"]


class Qwen3MLP(AbstractModuleBase):
    def __init__(self, hidden_size: int, intermediate_size: int) -> None:
        self.gate_proj = gpt_linear(hidden_size, intermediate_size, has_bias=False)
        self.up_proj = gpt_linear(hidden_size, intermediate_size, has_bias=False)
        self.down_proj = gpt_linear(intermediate_size, hidden_size, has_bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down_proj(gated(self.gate_proj(x), self.up_proj(x)))
        return y


class Qwen3Block(AbstractModuleBase):
    def __init__(
        self, config: Qwen3Config, layer_idx: int, *, rope_params: RotaryEmbeddingParams | None = None
    ) -> None:
        self.self_attn = Qwen3Attention(config, layer_idx, rope_params=rope_params)
        self.mlp = Qwen3MLP(config.hidden_size, config.intermediate_size)
        self.input_layernorm = Qwen3RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = Qwen3RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(
        self,
        hidden_states: Tensor,
        mask: Mask = None,
        past_key_values: KvCache | PastKeyValues | None = None,
        position_offset: int = 0,
    ) -> Tensor:
        attended = self.self_attn(self.input_layernorm(hidden_states), mask, past_key_values, position_offset)
        x = ops.binary.add(hidden_states, attended)
        return ops.binary.add(x, self.mlp(self.post_attention_layernorm(x)))
