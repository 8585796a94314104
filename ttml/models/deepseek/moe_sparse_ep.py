"""tt-train's name for a mixture whose experts compute only their own tokens, as `MoE`'s do here."""

from typing import Any

from ttml.core.distributed import mesh
from ttml.models.deepseek.moe import MoE


class SparseMoEEP(MoE):
    """Every chip holds every expert, so `axis_name`, along which tt-train divides them, must have one chip."""

    def __init__(self, config: Any, *, axis_name: str | None = None) -> None:
        if axis_name is not None and (chips := mesh().axis_size(axis_name)) > 1:
            raise ValueError(
                f"SparseMoEEP: ttml cannot divide experts over the {chips} chips of axis {axis_name!r}; "
                "give axis_name=None to keep them all on each chip"
            )
        super().__init__(config)
