"""DeepSeek's arithmetic."""

from ttml.device.tensor.layout import round_up
from ttml.models.deepseek.config import DeepSeekConfig
from ttml.models.flops import training_flops


def calculate_flops_per_token(config: DeepSeekConfig, seq_len: int) -> int:
    """Floating-point operations to train on one token of a sequence of `seq_len`, in the experts that it goes to."""
    dim, heads, layers, values = config.dim, config.n_heads, config.n_layers, config.v_head_dim
    keys = config.qk_nope_head_dim + config.qk_rope_head_dim
    attention = config.q_lora_rank * (dim + heads * keys) if config.q_lora_rank else dim * heads * keys
    attention += dim * (config.kv_lora_rank + config.qk_rope_head_dim + heads * values)
    attention += config.kv_lora_rank * heads * (config.qk_nope_head_dim + values)
    dense = min(config.n_dense_layers, layers)
    mixture = config.n_routed_experts + 3 * config.moe_inter_dim * (
        config.n_activated_experts + config.n_shared_experts
    )
    rows = 2 * round_up(config.vocab_size) + dense * 3 * config.inter_dim + (layers - dense) * mixture
    return training_flops(rows * dim + layers * attention, layers, heads, keys, values, seq_len)
