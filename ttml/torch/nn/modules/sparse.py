"""The embedding layers."""

from typing import Any, Self

from ttml import Tensor
from ttml.torch._names import require_defaults
from ttml.torch.nn import functional as F
from ttml.torch.nn import init
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import filled
from ttml.torch.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    """`weight` starts standard normal. Row `padding_idx` is zero and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_defaults(type(self).__name__, scale_grad_by_freq=scale_grad_by_freq)
        self.max_norm, self.norm_type, self.sparse = max_norm, norm_type, sparse
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else range(num_embeddings)[padding_idx]
        values = filled((num_embeddings, embedding_dim), device, dtype) if _weight is None else _weight
        self.weight = Parameter(values, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **keywords: Any) -> Self:
        return cls(*(*embeddings.shape, *args), **keywords, _weight=embeddings, _freeze=freeze)  # type: ignore[misc]

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0


class Embedding(_Table):
    """Ids to their rows of `weight`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)


class EmbeddingBag(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = max_norm, norm_type, scale_grad_by_freq, sparse, _weight, False, device, dtype
        super().__init__(num_embeddings, embedding_dim, padding_idx, *options)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **keywords: Any) -> Self:
        return cls(*(*embeddings.shape, *args), **keywords, _weight=embeddings).requires_grad_(not freeze)  # type: ignore[misc]

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self.mode, False, per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, self.max_norm, self.norm_type, False, *options)
