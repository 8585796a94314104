"""Grouped-query attention with rotary positions."""

from ttml import ops
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.llama.projections import from_stream, to_stream
from ttml.models.transformer import Mask, attend, position_in, rotated
from ttml.modules import AbstractModuleBase, parallel
from ttml.ops.rotary import RotaryEmbeddingParams


class GroupedQueryAttention(AbstractModuleBase):
    """Heads are as wide as `rope_params` says. With `use_tp`, `num_heads` and `num_groups` count those of one chip.

    `output_bias=False` leaves `out_linear` without a bias, and `depth`, the model's count of blocks, starts it small.
    """

    weight_dropout = 0.0  # of the attention weights, as Hugging Face has it; `dropout` is of the output

    def __init__(
        self,
        embedding_size: int,
        num_heads: int,
        num_groups: int,
        dropout: float,
        rope_params: RotaryEmbeddingParams,
        bias_linears: bool = False,
        use_tp: bool = False,
        *,
        output_bias: bool = True,
        depth: int | None = None,
    ) -> None:
        self.embedding_size, self.dropout_prob, self.rope_params = embedding_size, dropout, rope_params
        self.num_heads = parallel.share(num_heads, "attention heads") if use_tp else num_heads
        self.num_groups = parallel.share(num_groups, "key and value heads") if use_tp else num_groups
        queries, keys = num_heads * rope_params.head_dim, num_groups * rope_params.head_dim
        self.q_linear = from_stream(embedding_size, queries, use_tp, bias_linears)
        self.kv_linear = from_stream(embedding_size, 2 * keys, use_tp, bias_linears, sections=2)
        self.out_linear = to_stream(queries, embedding_size, use_tp, depth, bias_linears and output_bias)

    def forward(
        self,
        input: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int | None = None,
        new_tokens: int | None = None,
    ) -> Tensor:
        """Subclasses may override either of the two methods that this chooses between."""
        if kv_cache is None:
            return self.forward_no_kv(input, mask)
        if layer_idx is None or new_tokens is None:
            raise ValueError(f"{self._name}: with a kv_cache, give layer_idx and new_tokens too")
        return self.forward_kv(input, mask, kv_cache, layer_idx, new_tokens)

    def forward_no_kv(self, input: Tensor, mask: Mask) -> Tensor:
        return self._attend(input, mask, None, 0, None)

    def forward_kv(self, input: Tensor, mask: Mask, kv_cache: KvCache, layer_idx: int, new_tokens: int) -> Tensor:
        return self._attend(input, mask, kv_cache, layer_idx, new_tokens)

    def _attend(self, x: Tensor, mask: Mask, kv_cache: KvCache | None, layer: int, new_tokens: int | None) -> Tensor:
        query, key, value = ops.multi_head_utils.grouped_heads_creation(
            self.q_linear(x), self.kv_linear(x), self.num_heads, self.num_groups
        )
        start = position_in(kv_cache)
        query, key = rotated(query, self.rope_params, mask, start), rotated(key, self.rope_params, mask, start)
        x = self.out_linear(
            attend(query, key, value, mask, kv_cache, layer, new_tokens, self.weight_dropout * self.training)
        )
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x
