"""Grouped-query attention in which each query head and key head is normalised."""

from typing import Protocol

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.llama.config import rope_params_of
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.qwen3.autograd_ops import composite_rmsnorm, copied_on_card
from ttml.models.qwen3.config import Qwen3Config
from ttml.models.transformer import Mask, attend, rotated
from ttml.modules import AbstractModuleBase, Parameter
from ttml.ops.rotary import RotaryEmbeddingParams


class PastKeyValues(Protocol):
    """A script's own cache, in Hugging Face's manner."""

    def get_seq_length(self) -> int: ...

    def update(self, layer_idx: int, key: Tensor, value: Tensor, /) -> tuple[Tensor, Tensor]:
        """Store new keys and values, and return all that the queries attend over."""


class Qwen3RMSNorm(AbstractModuleBase):
    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        self.hidden_size, self.eps = hidden_size, eps
        self.weight = Parameter(init.ones()((1, 1, 1, hidden_size)))

    def forward(self, hidden_states: Tensor) -> Tensor:
        return composite_rmsnorm(hidden_states, self.weight.tensor, self.eps)


class Qwen3Attention(AbstractModuleBase):
    """Layers that are given `rope_params` share those tables; otherwise each makes its own."""

    def __init__(
        self, config: Qwen3Config, layer_idx: int, *, rope_params: RotaryEmbeddingParams | None = None
    ) -> None:
        width, size, bias = config.hidden_size, config.head_dim, config.attention_bias
        self.layer_idx, self.hidden_size, self.head_dim = layer_idx, width, size
        self.num_heads, self.num_kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.weight_dropout = config.attention_weight_dropout
        self.rope_params = rope_params or rope_params_of(config)
        self.q_proj = gpt_linear(width, self.num_heads * size, bias)
        self.k_proj = gpt_linear(width, self.num_kv_heads * size, bias)
        self.v_proj = gpt_linear(width, self.num_kv_heads * size, bias)
        self.o_proj = gpt_linear(self.num_heads * size, width, bias)
        self.q_norm = Qwen3RMSNorm(size, config.rms_norm_eps)
        self.k_norm = Qwen3RMSNorm(size, config.rms_norm_eps)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Mask = None,
        past_key_values: KvCache | PastKeyValues | None = None,
        position_offset: int = 0,
    ) -> Tensor:
        # tt-train reshapes queries and keys for their norms and back, joins keys to values, and then splits heads.
        heads, groups, split = self.num_heads, self.num_kv_heads, ops.multi_head_utils.split_heads
        query = copied_on_card(self.q_norm(split(self.q_proj(hidden_states), heads)), "reshape", "split_heads")
        key = copied_on_card(self.k_norm(split(self.k_proj(hidden_states), groups)), "reshape", "concat", "split_heads")
        value = copied_on_card(split(self.v_proj(hidden_states), groups), "concat")
        query, key = (rotated(each, self.rope_params, attention_mask, position_offset) for each in (query, key))
        if past_key_values is None or isinstance(past_key_values, KvCache):
            dropout = self.weight_dropout * self.training
            attended = attend(query, key, value, attention_mask, past_key_values, self.layer_idx, dropout=dropout)
        else:
            attended = attend(query, *past_key_values.update(self.layer_idx, key, value), attention_mask)
        y: Tensor = self.o_proj(attended)
        return y
