"""NanoGPT and its parts."""

from ttml.models.nanogpt.config import NanoGPTConfig, NanoGPTExperimentalConfig
from ttml.models.nanogpt.flops import calculate_flops_per_token
from ttml.models.nanogpt.gpt_block import GPTBlock
from ttml.models.nanogpt.gpt_mlp import GPTMLP
from ttml.models.nanogpt.model import NanoGPT, create_nanogpt
from ttml.models.nanogpt.multi_head_attention import MultiHeadAttention
from ttml.models.nanogpt.pos_embedding import PositionalEmbedding, TrainablePositionalEmbedding

__all__ = [
    "GPTMLP",
    "GPTBlock",
    "MultiHeadAttention",
    "NanoGPT",
    "NanoGPTConfig",
    "NanoGPTExperimentalConfig",
    "PositionalEmbedding",
    "TrainablePositionalEmbedding",
    "calculate_flops_per_token",
    "create_nanogpt",
]
