"""The training loop, and the runs that `ttml train` builds around it."""

from ttml.modules import LoraConfig
from ttml.trainers.app.metrics import read_metrics
from ttml.trainers.app.run import Outcome, train
from ttml.trainers.app.run_folder import open_model, open_run
from ttml.trainers.app.sizing import Estimate, estimate
from ttml.trainers.callback import TrainerCallback
from ttml.trainers.grpo_trainer import GRPOCompleter, GRPOConfig, GRPOTrainer, get_grpo_config
from ttml.trainers.sft_trainer import SFTConfig, SFTTrainer

__all__ = [
    "Estimate",
    "GRPOCompleter",
    "GRPOConfig",
    "GRPOTrainer",
    "LoraConfig",
    "Outcome",
    "SFTConfig",
    "SFTTrainer",
    "TrainerCallback",
    "estimate",
    "get_grpo_config",
    "open_model",
    "open_run",
    "read_metrics",
    "train",
]
