"""tt-train's name for a mixture whose experts compute only their own tokens, as `MoE`'s do here."""

import warnings
from typing import Any

from ttml.core.distributed import maybe_mesh
from ttml.models.deepseek.moe import MoE


class SparseMoEEP(MoE):
    """tt-train divides the experts along `axis_name`. Here each chip holds them all, and computes the same function."""

    def __init__(self, config: Any, *, axis_name: str | None = None) -> None:
        mesh = maybe_mesh()
        if mesh and axis_name and mesh.has_axis(axis_name) and (chips := mesh.axis_size(axis_name)) > 1:
            warnings.warn(
                f"SparseMoEEP: each of the {chips} chips of axis {axis_name!r} holds every expert, "
                "so a profile overstates a card's memory and time",
                stacklevel=2,
            )
        super().__init__(config)
