"""Ready-made models."""

from ttml.models import gpt2, linear_regression, llama, mlp, nanogpt
from ttml.models.kv_cache import KvCache, KvCacheConfig
from ttml.models.llama import EmbeddingPlacement
from ttml.models.runner import RunnerType, memory_efficient_runner
from ttml.models.transformer import BaseTransformer, WeightTyingType

__all__ = [
    "BaseTransformer",
    "EmbeddingPlacement",
    "KvCache",
    "KvCacheConfig",
    "RunnerType",
    "WeightTyingType",
    "gpt2",
    "linear_regression",
    "llama",
    "memory_efficient_runner",
    "mlp",
    "nanogpt",
]
