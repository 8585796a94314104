"""Muon for the hidden layers' matrices, and AdamW for everything else."""

from collections.abc import Mapping, Sequence
from typing import Any

from ttml.autograd import Tensor
from ttml.core.state import check_keys
from ttml.optimizers import OptimizerBase, create_optimizer, register_optimizer
from ttml.optimizers.base import Options

DEFAULT_ADAMW_MODULES = frozenset({"tok_emb", "pos_emb", "fc", "kv_linear", "qkv_linear"})


class MuonWithAdamW(OptimizerBase):
    """`config` has a `muon` block, an `adamw` block, and the `adamw_modules` whose weights Muon leaves alone.

    Its groups are Muon's and then AdamW's, so a schedule moves both. `set_lr` sets only Muon's rate, as in tt-train.
    """

    def __init__(self, config: Mapping[str, Any], params: Mapping[str, Tensor]) -> None:
        self._parts: dict[str, OptimizerBase] = {}  # before the base class asks for their groups
        super().__init__(params)
        if unknown := set(config) - {"type", "muon", "adamw", "adamw_modules"}:
            raise ValueError(f"MuonWithAdamW: put {', '.join(sorted(unknown))} in the `muon` or the `adamw` block")
        excluded = set(config.get("adamw_modules", DEFAULT_ADAMW_MODULES))
        shares: dict[str, dict[str, Tensor]] = {"muon": {}, "adamw": {}}
        for name, tensor in self._parameters.items():
            is_hidden = name.endswith("/weight") and excluded.isdisjoint(name.split("/"))
            shares["muon" if is_hidden else "adamw"][name] = tensor
        defaults = {"muon": {"type": "Muon", "lr": 0.02}, "adamw": {"type": "AdamW"}}
        self._parts = {key: create_optimizer(defaults[key] | config.get(key, {}), shares[key]) for key in shares}

    def muon_optimizer(self) -> OptimizerBase:
        return self._parts["muon"]

    def adamw_optimizer(self) -> OptimizerBase:
        return self._parts["adamw"]

    def step(self) -> None:
        for part in self._parts.values():
            part.step()

    def get_lr(self) -> float:
        return self.muon_optimizer().get_lr()

    def set_lr(self, lr: float) -> None:
        self.muon_optimizer().set_lr(lr)

    def get_steps(self) -> int:
        return int(self.muon_optimizer().get_state_dict()["steps"])

    def _groups(self) -> list[tuple[OptimizerBase, int]]:
        return [(part, number) for part in self._parts.values() for number in range(len(part.get_group_lrs()))]

    def get_param_groups(self) -> list[Options]:
        return [group for part in self._parts.values() for group in part.get_param_groups()]

    def get_group_options(self, key: str) -> list[Any]:
        return [value for part in self._parts.values() for value in part.get_group_options(key)]

    def set_group_options(self, key: str, values: Sequence[Any]) -> None:
        if len(values) != len(before := self.get_group_options(key)):
            raise ValueError(f"MuonWithAdamW: {len(values)} values of {key} for {len(before)} groups")
        for number, value in enumerate(values):
            self.set_param_group_option(number, key, value)

    def set_param_group_option(self, group_idx: int, key: str, value: Any) -> None:
        part, number = self._groups()[group_idx]
        part.set_param_group_option(number, key, value)

    def set_group_lrs(self, lrs: Sequence[float]) -> None:
        self.set_group_options("lr", lrs)

    def get_initial_group_lrs(self) -> list[float]:
        return [rate for part in self._parts.values() for rate in part.get_initial_group_lrs()]

    def get_adamw_lr(self) -> float:
        return self.adamw_optimizer().get_lr()

    def set_adamw_lr(self, lr: float) -> None:
        self.adamw_optimizer().set_lr(lr)

    def get_state_dict(self) -> dict[str, Any]:
        return {key: part.get_state_dict() for key, part in self._parts.items()}

    def set_state_dict(self, dict: Mapping[str, Any]) -> None:
        check_keys("MuonWithAdamW.set_state_dict", self._parts, dict)
        for key, part in self._parts.items():
            part.set_state_dict(dict[key])

    def print_param_groups(self) -> None:
        for part in self._parts.values():
            part.print_stats()


def register() -> None:
    """Let a config ask for `type: MuonWithAdamW`."""
    register_optimizer("MuonWithAdamW", MuonWithAdamW)
