"""GPT's feed-forward layer."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.device.ops.elementwise import GeluVariant
from ttml.modules import AbstractModuleBase, LinearLayer


def gpt_linear(inputs: int, outputs: int, has_bias: bool) -> LinearLayer:
    """A linear layer that starts as GPT-2's do."""
    return LinearLayer(inputs, outputs, has_bias, init.normal(0, 0.02), init.zeros())


class GPTMLP(AbstractModuleBase):
    def __init__(
        self,
        embedding_dim: int,
        dropout: float = 0.0,
        *,
        linear_bias: bool = True,
        gelu_variant: GeluVariant = GeluVariant.Accurate,
    ) -> None:
        self.embedding_dim, self.dropout_prob, self.gelu_variant = embedding_dim, dropout, gelu_variant
        self.fc1 = gpt_linear(embedding_dim, 4 * embedding_dim, linear_bias)
        self.fc2 = gpt_linear(4 * embedding_dim, embedding_dim, linear_bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.fc2(ops.unary.gelu(self.fc1(x), variant=self.gelu_variant))
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x
