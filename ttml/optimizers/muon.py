"""Muon (Jordan et al., 2024): momentum, orthogonalised."""

from dataclasses import dataclass
from typing import Self

from ttml.device.mesh.shards import sharding_of
from ttml.device.ops import optimizers as kernels
from ttml.optimizers.base import Options
from ttml.optimizers.fused import Extras, FusedOptimizer, Numbers, Raw, State


@dataclass(frozen=True)
class MuonConfig:
    lr: float = 1e-3
    momentum: float = 0.95
    ns_steps: int = 5
    stochastic_rounding: bool | None = None

    @classmethod
    def make(
        cls, lr: float = 1e-3, momentum: float = 0.95, ns_steps: int = 5, *, stochastic_rounding: bool | None = None
    ) -> Self:
        return cls(lr, momentum, ns_steps, stochastic_rounding)


class MuonComposite(FusedOptimizer):
    """Meant for the matrices of hidden layers; give embeddings, gains and biases to AdamW."""

    config_type = MuonConfig
    state_keys = ("momentum_buffer",)

    def _numbers(self, options: Options, step: int) -> Numbers:
        return options["lr"], options["momentum"], options["ns_steps"]

    def _update(self, weight: Raw, grad: Raw, extras: Extras, numbers: Numbers, state: State) -> Raw:
        if sharding_of(weight):
            raise ValueError(f"MuonComposite: a weight with shards {weight.shape} is split over the mesh; use AdamW")
        (lr, momentum, ns_steps), (_, element, seed), dtype = numbers, extras, weight.dtype
        velocity = kernels.muon_momentum(state["momentum_buffer"], grad, *extras, momentum, dtype=dtype)
        direction = kernels.orthogonalize(velocity, ns_steps)
        state["momentum_buffer"] = velocity
        # The velocity has used the seed's high half, so the weight takes the low one.
        seed = None if seed is None else (seed << 16 | seed >> 16) & 0xFFFFFFFF
        return kernels.sgd(weight, direction, None, element, seed, lr, 0.0, None, None, None, dtype=dtype)
