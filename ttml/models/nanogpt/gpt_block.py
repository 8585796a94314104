"""One block of GPT."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.device.ops.elementwise import GeluVariant
from ttml.models.kv_cache import KvCache
from ttml.models.nanogpt.gpt_mlp import GPTMLP
from ttml.models.nanogpt.multi_head_attention import MultiHeadAttention
from ttml.models.transformer import Mask
from ttml.modules import AbstractModuleBase, Parameter


def norm_parameters(features: int, bias: bool) -> tuple[Parameter, Parameter | None]:
    """A layer norm's gain and shift."""
    shape = (1, 1, 1, features)
    return Parameter(init.ones()(shape)), Parameter(init.zeros()(shape)) if bias else None


class LayerNorm(AbstractModuleBase):
    """With tt-train's parameter names and epsilon; `ttml.modules.LayerNorm` has PyTorch's."""

    def __init__(
        self, embedding_dim: int, bias: bool = True, use_composite_layernorm: bool = False, *, epsilon: float = 1e-6
    ) -> None:
        self.gamma, self.beta = norm_parameters(embedding_dim, bias)
        self.embedding_dim, self.epsilon = embedding_dim, epsilon

    def forward(self, x: Tensor) -> Tensor:
        return ops.layernorm.layernorm(
            x, self.gamma.tensor, self.beta.tensor if self.beta else None, epsilon=self.epsilon
        )


class GPTBlock(AbstractModuleBase):
    """`bias` is about the norms' shifts. `use_composite_layernorm` changes nothing: both names are one op here."""

    def __init__(
        self,
        embedding_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        use_composite_layernorm: bool = False,
        *,
        linear_bias: bool = True,
        layer_norm_eps: float = 1e-6,
        gelu_variant: GeluVariant = GeluVariant.Accurate,
    ) -> None:
        self.embedding_dim = embedding_dim
        self.ln1 = LayerNorm(embedding_dim, bias, epsilon=layer_norm_eps)
        self.ln2 = LayerNorm(embedding_dim, bias, epsilon=layer_norm_eps)
        self.attention = MultiHeadAttention(embedding_dim, num_heads, dropout, linear_bias=linear_bias)
        self.mlp = GPTMLP(embedding_dim, dropout, linear_bias=linear_bias, gelu_variant=gelu_variant)

    def forward(
        self,
        x: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        layer_idx: int = 0,
        new_tokens: int | None = None,
    ) -> Tensor:
        x = ops.binary.add(x, self.attention(self.ln1(x), mask, kv_cache, layer_idx, new_tokens))
        return ops.binary.add(x, self.mlp(self.ln2(x)))
