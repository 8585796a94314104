"""DeepSeek-V3 and its parts."""

from ttml.models.deepseek import autograd_ops, mla, moe, moe_sparse_ep
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.deepseek.flops import calculate_flops_per_token
from ttml.models.deepseek.model import DeepSeek

__all__ = ["DeepSeek", "DeepSeekConfig", "autograd_ops", "calculate_flops_per_token", "mla", "moe", "moe_sparse_ep"]
