"""GPT's self-attention."""

from ttml import ops
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.transformer import Mask, attend
from ttml.modules import AbstractModuleBase


class MultiHeadAttention(AbstractModuleBase):
    weight_dropout = 0.0  # of the attention weights, as GPT-2 has it; `dropout` is of the output

    def __init__(self, embedding_dim: int, num_heads: int, dropout: float = 0.0, *, linear_bias: bool = True) -> None:
        if num_heads < 1 or embedding_dim % num_heads:  # tt-train's type of error
            raise AssertionError(f"embedding_dim must be divisible by num_heads, not {embedding_dim} by {num_heads}")
        self.embedding_dim, self.num_heads, self.head_dim = embedding_dim, num_heads, embedding_dim // num_heads
        self.dropout_prob = dropout
        self.qkv_linear = gpt_linear(embedding_dim, 3 * embedding_dim, linear_bias)
        self.out_linear = gpt_linear(embedding_dim, embedding_dim, linear_bias)

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int = 0,
        new_tokens: int | None = None,
    ) -> Tensor:
        query, key, value = ops.multi_head_utils.heads_creation(self.qkv_linear(x), self.num_heads)
        x = self.out_linear(
            attend(query, key, value, mask, kv_cache, layer_idx, new_tokens, self.weight_dropout * self.training)
        )
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x
