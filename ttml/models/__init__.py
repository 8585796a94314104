"""Ready-made models."""

from collections.abc import Callable
from typing import Any

from ttml.models import deepseek, distributed, gpt2, linear_regression, llama, mlp, nanogpt, qwen3
from ttml.models.deepseek import DeepSeek, DeepSeekConfig
from ttml.models.kv_cache import KvCache, KvCacheConfig
from ttml.models.linear_regression import LinearRegression, create_linear_regression_model
from ttml.models.llama import EmbeddingPlacement, Llama, LlamaConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig, create_nanogpt
from ttml.models.qwen3 import Qwen3, Qwen3Config
from ttml.models.recompute import RunnerType, memory_efficient_runner
from ttml.models.transformer import BaseTransformer, WeightTyingType

MODEL_TYPES: dict[str, tuple[Callable[[Any], BaseTransformer], type]] = {
    "gpt2": (NanoGPT, NanoGPTConfig),
    "llama": (Llama, LlamaConfig),
    "qwen3": (Qwen3, Qwen3Config),
    "deepseek": (DeepSeek, DeepSeekConfig),
}
"""By a YAML file's `model_type`. A line here gives an architecture its config keys, the factory and the commands."""

__all__ = [
    "MODEL_TYPES",
    "BaseTransformer",
    "DeepSeek",
    "DeepSeekConfig",
    "EmbeddingPlacement",
    "KvCache",
    "KvCacheConfig",
    "LinearRegression",
    "Llama",
    "LlamaConfig",
    "NanoGPT",
    "NanoGPTConfig",
    "Qwen3",
    "Qwen3Config",
    "RunnerType",
    "WeightTyingType",
    "create_linear_regression_model",
    "create_nanogpt",
    "deepseek",
    "distributed",
    "gpt2",
    "linear_regression",
    "llama",
    "memory_efficient_runner",
    "mlp",
    "nanogpt",
    "qwen3",
]
