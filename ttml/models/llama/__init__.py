"""Llama and its parts."""

from ttml.models.llama.builder import CppLlama, CppLlamaConfig, create_cpp_llama_model, create_llama_model
from ttml.models.llama.config import EmbeddingPlacement, LlamaConfig, LlamaRopeScalingConfig
from ttml.models.llama.flops import calculate_flops_per_token
from ttml.models.llama.gqattn import GroupedQueryAttention
from ttml.models.llama.model import Llama
from ttml.models.llama.safetensors_loader import load_from_safetensors
from ttml.models.llama.transformer import LlamaBlock, LlamaMLP, RMSNormLayer

__all__ = [
    "CppLlama",
    "CppLlamaConfig",
    "EmbeddingPlacement",
    "GroupedQueryAttention",
    "Llama",
    "LlamaBlock",
    "LlamaConfig",
    "LlamaMLP",
    "LlamaRopeScalingConfig",
    "RMSNormLayer",
    "calculate_flops_per_token",
    "create_cpp_llama_model",
    "create_llama_model",
    "load_from_safetensors",
]
