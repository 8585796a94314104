"""The training loop, and the runs that `ttml train` builds around it."""

from ttml.modules import LoraConfig
from ttml.trainers.run import Outcome, train
from ttml.trainers.run_folder import open_model, open_run, read_metrics
from ttml.trainers.sft import SFTTrainer
from ttml.trainers.sft_config import SFTConfig, TrainerCallback
from ttml.trainers.sizing import Estimate, estimate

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
