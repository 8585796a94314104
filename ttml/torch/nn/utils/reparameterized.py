"""Weight norm and spectral norm: a layer's weight is made from other parameters before each call."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn.parameter import Parameter


def lengths(v: Tensor, dim: int | None) -> Tensor:
    """Of each slice along `dim`, or of the whole."""
    if dim is None or dim == -1:
        return ttml.norm(v)
    others = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    return ttml.norm(v, 2, others, keepdim=True) if others else abs(v)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


@ttml.no_grad()
def power_step(matrix: Tensor, left: Tensor, right: Tensor, eps: float) -> None:
    """Move `left`, and then `right`, towards the matrix's first singular vectors."""
    left.copy_(ttml.normalize(matrix @ right, dim=0, eps=eps))
    right.copy_(ttml.normalize(left @ matrix, dim=0, eps=eps))


def starting_vectors(
    module: Any, weight: Tensor, n_power_iterations: int, dim: int | None, eps: float
) -> tuple[int, dict[str, Tensor]]:
    """The axis of a layer's outputs, unless `dim` names it, and random unit vectors for power iteration."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations is {n_power_iterations}; give 1 or more")
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    sizes = zip("uv", as_matrix(weight, dim).shape, strict=True)
    return dim, {key: ttml.normalize(ttml.randn(size, dtype=weight.dtype), dim=0, eps=eps) for key, size in sizes}


class _Remade:
    """A forward pre-hook. It is an object, so that a copy of the module gets a working copy."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def weight(self, module: Any) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.weight(module))

    def install(self, module: Any, weight: Tensor, parameters: dict[str, Tensor], buffers: dict[str, Tensor]) -> Any:
        delattr(module, self.name)
        for suffix, tensor in parameters.items():
            module.register_parameter(f"{self.name}_{suffix}", tensor)
        for suffix, tensor in buffers.items():
            module.register_buffer(f"{self.name}_{suffix}", tensor)
        setattr(module, self.name, weight.detach())  # so that initialising it in place still reaches the parameter
        self.suffixes, self.handle = [*parameters, *buffers], module.register_forward_pre_hook(self)
        setattr(module, f"_{self.name}_hook", self)
        return module

    @classmethod
    def remove(cls, module: Any, name: str = "weight") -> Any:
        """Make the present weight a plain parameter again."""
        if not isinstance(hook := getattr(module, f"_{name}_hook", None), cls):
            raise ValueError(f"{type(module).__name__}.{name} has no {cls.__name__} to remove")
        was_training, module.training = module.training, False
        weight, module.training = Parameter(hook.weight(module)), was_training
        hook.handle.remove()
        for each in f"_{name}_hook", *(f"{name}_{suffix}" for suffix in hook.suffixes):
            delattr(module, each)
        module.register_parameter(name, weight)
        return module


class WeightNorm(_Remade):
    def weight(self, module: Any) -> Tensor:
        v: Tensor = getattr(module, f"{self.name}_v")
        return v * ttml.div(getattr(module, f"{self.name}_g"), lengths(v, self.dim))


class SpectralNorm(_Remade):
    dim: int

    def __init__(self, name: str, dim: int, n_power_iterations: int, eps: float) -> None:
        super().__init__(name, dim)
        self.n_power_iterations, self.eps = n_power_iterations, eps

    def weight(self, module: Any) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = as_matrix(weight, self.dim)
        for _ in range(self.n_power_iterations * module.training):
            power_step(matrix.T, v, u, self.eps)
        return ttml.div(weight, u @ (matrix @ v))


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn the length `NAME_g` and the direction `NAME_v` of each slice along `dim`."""
    hook, weight = WeightNorm(name, dim), getattr(module, name)
    hook.install(module, weight.clone(), {"g": Parameter(lengths(weight, dim)), "v": Parameter(weight)}, {})
    return module


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide the weight by its largest singular value, which power iteration follows during training."""
    dim, vectors = starting_vectors(module, weight := getattr(module, name), n_power_iterations, dim, eps)
    return SpectralNorm(name, dim, n_power_iterations, eps).install(module, weight, {"orig": weight}, vectors)


remove_weight_norm, remove_spectral_norm = WeightNorm.remove, SpectralNorm.remove
