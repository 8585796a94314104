"""The token embedding layer."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.modules.module_base import AbstractModuleBase
from ttml.modules.parameter import Parameter


class Embedding(AbstractModuleBase):
    """Ids [B, 1, 1, S] to their rows [B, 1, S, E] of `weight` [1, 1, V, E], which starts normal(0, 0.02)."""

    def __init__(self, num_embeddings: int, embedding_dim: int, weight_init: init.Init | None = None) -> None:
        self.weight = Parameter((weight_init or init.normal(0, 0.02))((1, 1, num_embeddings, embedding_dim)))

    def forward(self, x: Tensor) -> Tensor:
        return ops.embedding.embedding(x, self.weight.tensor)
