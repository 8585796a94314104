"""Small layers with PyTorch's arguments."""

from collections.abc import Sequence
from typing import Any

from ttml import init
from ttml.autograd import Tensor
from ttml.modules.containers import ModuleList
from ttml.modules.module_base import AbstractModuleBase, ModuleBase
from ttml.modules.parameter import Holder, Parameter
from ttml.ops import flat, unary
from ttml.ops.random import check_probability


class Sequential(ModuleList):
    """Runs its modules in order, each on the result of the last."""

    def __init__(self, *modules: ModuleBase) -> None:
        super().__init__(modules)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Sequential(*found) if isinstance(index, slice) else found

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


def _sizes(normalized_shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)


class LayerNorm(AbstractModuleBase):
    """`ttml.layer_norm`, with a `weight` that starts at one and a `bias` that starts at zero."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape, self.eps = _sizes(normalized_shape), eps
        self.weight = Parameter(init.ones()(self.normalized_shape)) if elementwise_affine else None
        self.bias = Parameter(init.zeros()(self.normalized_shape)) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        return flat.layer_norm(x, self.normalized_shape, held(self.weight), held(self.bias), self.eps)


class RMSNorm(AbstractModuleBase):
    """`ttml.rms_norm`, with a `weight` that starts at one."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = _sizes(normalized_shape), eps
        self.weight = Parameter(init.ones()(self.normalized_shape)) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return flat.rms_norm(x, self.normalized_shape, held(self.weight), self.eps)


class Dropout(AbstractModuleBase):
    """Drops with probability `p` in training, and does nothing after `eval()`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = check_probability("Dropout", p)

    def forward(self, x: Tensor) -> Tensor:
        return flat.dropout(x, self.p, self.training)


class Flatten(AbstractModuleBase):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class ReLU(AbstractModuleBase):
    def forward(self, x: Tensor) -> Tensor:
        return unary.relu(x)


class GELU(AbstractModuleBase):
    def forward(self, x: Tensor) -> Tensor:
        return unary.gelu(x)


class SiLU(AbstractModuleBase):
    def forward(self, x: Tensor) -> Tensor:
        return unary.silu(x)


def held(holder: Holder | None) -> Tensor | None:
    return None if holder is None else holder.tensor
