"""Building an optimizer from the `optimizer:` block of a config."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ttml.autograd import Tensor
from ttml.optimizers.adamw import AdamW, AdamWComposite, AdamWFullPrecision, MorehAdamW
from ttml.optimizers.base import SWITCHES, OptimizerBase, checked_options
from ttml.optimizers.fused import FusedOptimizer
from ttml.optimizers.muon import MuonComposite
from ttml.optimizers.no_op import NoOp
from ttml.optimizers.sgd import SGD

Creator = Callable[[Mapping[str, Any], Mapping[str, Tensor]], OptimizerBase]


def _number(value: Any) -> Any:
    """YAML 1.1 reads `3e-4` as text. What is no number is left for the optimizer to refuse by name."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _built_in(kind: type[FusedOptimizer], **defaults: Any) -> Creator:
    def create(config: Mapping[str, Any], params: Mapping[str, Tensor]) -> OptimizerBase:
        known = dataclasses.asdict(kind.config_type(**defaults))
        # tt-train's files list every switch, also those of other optimizers; one that is off asks for nothing.
        wanted = {key: value for key, value in config.items() if key in known or key not in SWITCHES or value}
        given = {key: _number(value) for key, value in wanted.items() if key not in ("type", "param_groups")}
        groups = [{key: _number(value) for key, value in group.items()} for group in config.get("param_groups", ())]
        return kind(params, kind.config_type(**checked_options(kind.__name__, known, given)), groups)

    return create


_creators: dict[str, Creator] = {
    **{kind.__name__: _built_in(kind, lr=3e-4) for kind in (AdamW, AdamWFullPrecision, MorehAdamW, AdamWComposite)},
    **dict.fromkeys(("SGD", "SGDComposite"), _built_in(SGD)),
    **dict.fromkeys(("Muon", "MuonComposite"), _built_in(MuonComposite)),
    "NoOp": lambda config, params: NoOp(params),
}
BUILT_IN_TYPES = frozenset(map(str.lower, _creators))


def register_optimizer(type: str, creator: Creator) -> None:
    """Have `create_optimizer` call `creator(config, params)` for this `type`."""
    _creators[type] = creator


def create_optimizer(config: Mapping[str, Any], params: Mapping[str, Tensor]) -> OptimizerBase:
    """The optimizer that `config["type"]` names, AdamW by default, with the other keys as its options."""
    name = config.get("type", "AdamW")
    creator = _creators.get(name) or {key.lower(): each for key, each in _creators.items()}.get(str(name).lower())
    if creator is None:
        raise ValueError(f"create_optimizer: unknown type {name!r}; use {', '.join(_creators)} or register_optimizer")
    return creator(config, params)
