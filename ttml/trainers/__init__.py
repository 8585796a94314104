"""The training loop, and the runs that `ttml train` builds around it."""

from ttml.modules import LoraConfig
from ttml.trainers.app.run import Outcome, train
from ttml.trainers.app.run_folder import open_model, open_run, read_metrics
from ttml.trainers.app.sizing import Estimate, estimate
from ttml.trainers.callback import SFTConfig, TrainerCallback
from ttml.trainers.sft_trainer import SFTTrainer

__all__ = [
    "Estimate",
    "LoraConfig",
    "Outcome",
    "SFTConfig",
    "SFTTrainer",
    "TrainerCallback",
    "estimate",
    "open_model",
    "open_run",
    "read_metrics",
    "train",
]
