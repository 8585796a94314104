"""Weight norm and spectral norm, as parametrizations."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._names import lacking
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.utils.parametrize import register_parametrization
from ttml.torch.nn.utils.reparameterized import as_matrix, lengths, power_step, starting_vectors

__getattr__ = lacking(__name__)

FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / lengths(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight.detach()


class _SpectralNorm(Module):
    def __init__(self, module: Module, weight: Tensor, n_power_iterations: int, dim: int | None, eps: float) -> None:
        self.n_power_iterations, self.eps = n_power_iterations, eps
        if weight.ndim > 1:
            self.dim, vectors = starting_vectors(module, weight, n_power_iterations, dim, eps)
            for name, vector in vectors.items():
                self.register_buffer(f"_{name}", vector)
            self._iterate(as_matrix(weight, self.dim), FIRST_ITERATIONS)

    def _iterate(self, matrix: Tensor, count: int) -> None:
        for _ in range(count):
            power_step(matrix, self._u, self._v, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return ttml.normalize(weight, dim=0, eps=self.eps)
        self._iterate(matrix := as_matrix(weight, self.dim), self.n_power_iterations * self.training)
        return ttml.div(weight, self._u @ (matrix @ self._v))

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn the length `original0` and the direction `original1` of each slice along `dim`."""
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide the weight by its largest singular value, which power iteration follows at each read during training."""
    norm = _SpectralNorm(module, getattr(module, name), n_power_iterations, dim, eps)
    return register_parametrization(module, name, norm)
