"""Llama and its parts."""

from ttml.models.llama.builder import CppLlamaConfig, create_llama_model
from ttml.models.llama.config import EmbeddingPlacement, LlamaConfig, LlamaRopeScalingConfig
from ttml.models.llama.model import Llama
from ttml.models.llama.transformer import GroupedQueryAttention, LlamaBlock, LlamaMLP, RMSNormLayer

__all__ = [
    "CppLlamaConfig",
    "EmbeddingPlacement",
    "GroupedQueryAttention",
    "Llama",
    "LlamaBlock",
    "LlamaConfig",
    "LlamaMLP",
    "LlamaRopeScalingConfig",
    "RMSNormLayer",
    "create_llama_model",
]
