"""A Llama block, with the norm and the feed-forward layer that DeepSeek uses too."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.llama.config import compute_swiglu_intermediate_size
from ttml.models.llama.gqattn import GroupedQueryAttention
from ttml.models.llama.projections import from_stream, to_stream
from ttml.models.transformer import Mask
from ttml.modules import AbstractModuleBase, Parameter
from ttml.ops.feed_forward import gated
from ttml.ops.rotary import RotaryEmbeddingParams

__all__ = ["LlamaBlock", "LlamaMLP", "RMSNormLayer", "compute_swiglu_intermediate_size"]


class RMSNormLayer(AbstractModuleBase):
    """`use_composite` changes nothing: both names are one op here."""

    def __init__(self, features: int, epsilon: float = 1e-5, use_composite: bool = False) -> None:
        self.epsilon = epsilon
        self.gamma = Parameter(init.ones()((1, 1, 1, features)))

    def forward(self, x: Tensor) -> Tensor:
        return ops.rmsnorm.rmsnorm(x, self.gamma.tensor, self.epsilon)


class LlamaMLP(AbstractModuleBase):
    """SwiGLU: `w1` is the gate, `w3` goes up and `w2` down. `depth`, the model's count of blocks, starts `w2` small."""

    def __init__(
        self,
        embedding_size: int,
        intermediate_size: int | None = None,
        dropout: float = 0.0,
        use_tp: bool = False,
        *,
        depth: int | None = None,
    ) -> None:
        width = intermediate_size or compute_swiglu_intermediate_size(embedding_size)
        self.embedding_size, self.dropout_prob = embedding_size, dropout
        self.w1 = from_stream(embedding_size, width, use_tp)
        self.w3 = from_stream(embedding_size, width, use_tp)
        self.w2 = to_stream(width, embedding_size, use_tp, depth)

    def forward(self, input: Tensor) -> Tensor:
        x: Tensor = self.w2(gated(self.w1(input), self.w3(input)))
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x


class LlamaBlock(AbstractModuleBase):
    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        num_key_value_heads: int,
        rope_params: RotaryEmbeddingParams,
        attention_dropout: float = 0.0,
        mlp_dropout: float = 0.0,
        intermediate_size: int | None = None,
        attention_bias: bool = False,
        use_tp: bool = False,
        *,
        rms_norm_eps: float = 1e-5,
        output_bias: bool = True,
        depth: int | None = None,
    ) -> None:
        self.mlp = LlamaMLP(hidden_size, intermediate_size, mlp_dropout, use_tp, depth=depth)
        self.attention_norm = RMSNormLayer(hidden_size, rms_norm_eps)
        self.mlp_norm = RMSNormLayer(hidden_size, rms_norm_eps)
        self.attention = GroupedQueryAttention(
            hidden_size,
            num_attention_heads,
            num_key_value_heads,
            attention_dropout,
            rope_params,
            attention_bias,
            use_tp,
            output_bias=output_bias,
            depth=depth,
        )

    def forward(
        self,
        input: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int | None = None,
        new_tokens: int | None = None,
    ) -> Tensor:
        x = ops.binary.add(input, self.attention(self.attention_norm(input), mask, kv_cache, layer_idx, new_tokens))
        return ops.binary.add(x, self.mlp(self.mlp_norm(x)))
