"""The optimizer that changes nothing."""

from collections.abc import Mapping
from typing import Any

from ttml.optimizers.base import OptimizerBase


class NoOp(OptimizerBase):
    """For measuring a step without its update."""

    _steps = 0

    def step(self) -> None:
        self._steps += 1

    def get_state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def set_state_dict(self, dict: Mapping[str, Any]) -> None:
        self._steps = int(dict["steps"])
