"""Optimizers. By default none of them loses small bfloat16 updates."""

from ttml.optimizers.adamw import (
    AdamW,
    AdamWComposite,
    AdamWCompositeConfig,
    AdamWConfig,
    AdamWFullPrecision,
    AdamWFullPrecisionConfig,
    MorehAdamW,
)
from ttml.optimizers.base import OptimizerBase
from ttml.optimizers.muon import MuonComposite, MuonConfig
from ttml.optimizers.no_op import NoOp
from ttml.optimizers.registry import create_optimizer, register_optimizer
from ttml.optimizers.remote import RemoteOptimizer
from ttml.optimizers.sgd import SGD, SGDConfig

__all__ = [
    "SGD",
    "AdamW",
    "AdamWComposite",
    "AdamWCompositeConfig",
    "AdamWConfig",
    "AdamWFullPrecision",
    "AdamWFullPrecisionConfig",
    "MorehAdamW",
    "MuonComposite",
    "MuonConfig",
    "NoOp",
    "OptimizerBase",
    "RemoteOptimizer",
    "SGDConfig",
    "create_optimizer",
    "register_optimizer",
]
