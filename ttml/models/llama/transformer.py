"""The layers of a Llama block."""

from ttml import init
from ttml.autograd import Tensor
from ttml.models.kv_cache import KvCache
from ttml.models.llama.config import LlamaConfig
from ttml.models.llama.projections import from_stream, heads_on_each_chip, to_stream
from ttml.models.transformer import Mask, attend, round_up
from ttml.modules import AbstractModuleBase, Parameter
from ttml.ops.binary import add
from ttml.ops.dropout import dropout
from ttml.ops.multi_head_utils import grouped_heads_creation
from ttml.ops.rmsnorm import rmsnorm
from ttml.ops.rope import RotaryEmbeddingParams, rope
from ttml.ops.swiglu import gated


def compute_swiglu_intermediate_size(hidden_size: int, multiple_of: int = 256) -> int:
    """8/3 of the hidden size, which gives three matrices the parameters of GPT's two, rounded up."""
    return round_up(8 * hidden_size // 3, multiple_of)


class RMSNormLayer(AbstractModuleBase):
    """`use_composite` changes nothing: both names are one op here."""

    def __init__(self, features: int, epsilon: float = 1e-5, use_composite: bool = False) -> None:
        self.epsilon = epsilon
        self.gamma = Parameter(init.ones()((1, 1, 1, features)))

    def forward(self, x: Tensor) -> Tensor:
        return rmsnorm(x, self.gamma.tensor, self.epsilon)


class LlamaMLP(AbstractModuleBase):
    """SwiGLU: `w1` is the gate, `w3` goes up and `w2` down."""

    def __init__(self, config: LlamaConfig) -> None:
        width = config.intermediate_size or compute_swiglu_intermediate_size(config.hidden_size)
        self.dropout_prob = config.mlp_dropout
        self.w1 = from_stream(config, width)
        self.w3 = from_stream(config, width)
        self.w2 = to_stream(config, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.w2(gated(self.w1(x), self.w3(x)))
        return dropout(x, self.dropout_prob) if self.training else x


class GroupedQueryAttention(AbstractModuleBase):
    def __init__(self, config: LlamaConfig, rope_params: RotaryEmbeddingParams) -> None:
        bias = config.attention_bias
        heads, groups, size = config.num_attention_heads, config.num_key_value_heads, config.head_size
        self.num_heads, self.num_groups = heads_on_each_chip(config)
        self.rope_params, self.dropout_prob = rope_params, config.attention_dropout
        self.q_linear = from_stream(config, heads * size, bias)
        self.kv_linear = from_stream(config, 2 * groups * size, bias, sections=2)
        self.out_linear = to_stream(config, heads * size, bias)

    def forward(self, x: Tensor, mask: Mask = None, kv_cache: KvCache | None = None, layer: int = 0) -> Tensor:
        query, key, value = grouped_heads_creation(self.q_linear(x), self.kv_linear(x), self.num_heads, self.num_groups)
        start = 0 if kv_cache is None else kv_cache.length
        query, key = rope(query, self.rope_params, start), rope(key, self.rope_params, start)
        x = self.out_linear(attend(query, key, value, mask, kv_cache, layer))
        return dropout(x, self.dropout_prob) if self.training else x


class LlamaBlock(AbstractModuleBase):
    def __init__(self, config: LlamaConfig, rope_params: RotaryEmbeddingParams) -> None:
        self.mlp = LlamaMLP(config)
        self.attention_norm = RMSNormLayer(config.hidden_size, config.rms_norm_eps)
        self.mlp_norm = RMSNormLayer(config.hidden_size, config.rms_norm_eps)
        self.attention = GroupedQueryAttention(config, rope_params)

    def forward(self, x: Tensor, mask: Mask = None, kv_cache: KvCache | None = None, layer: int = 0) -> Tensor:
        x = add(x, self.attention(self.attention_norm(x), mask, kv_cache, layer))
        return add(x, self.mlp(self.mlp_norm(x)))
