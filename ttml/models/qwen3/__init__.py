"""Qwen3 and its parts."""

from ttml.models.qwen3.autograd_ops import ConcatLastDim, RMSNormFunction
from ttml.models.qwen3.config import Qwen3Config, Qwen3RopeScalingConfig, create_qwen3_config_from_hf
from ttml.models.qwen3.flops import calculate_flops_per_token
from ttml.models.qwen3.model import Qwen3
from ttml.models.qwen3.safetensors_loader import load_from_safetensors
from ttml.models.qwen3.transformer import Qwen3Block, Qwen3RMSNorm

__all__ = [
    "ConcatLastDim",
    "Qwen3",
    "Qwen3Block",
    "Qwen3Config",
    "Qwen3RMSNorm",
    "Qwen3RopeScalingConfig",
    "RMSNormFunction",
    "calculate_flops_per_token",
    "create_qwen3_config_from_hf",
    "load_from_safetensors",
]
