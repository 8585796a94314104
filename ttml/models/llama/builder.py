"""tt-train's `llama` builder, whose sizes are named as in its YAML files."""

from dataclasses import dataclass, field

from ttml.models.llama.config import LlamaConfig, LlamaRopeScalingConfig
from ttml.models.llama.model import Llama
from ttml.models.runner import RunnerType
from ttml.models.transformer import WeightTyingType


@dataclass(slots=True)
class CppLlamaConfig:
    num_heads: int = 6
    num_groups: int = 3
    embedding_dim: int = 384
    intermediate_dim: int | None = None
    dropout_prob: float = 0.0
    theta: float = 10000.0
    num_blocks: int = 6
    vocab_size: int = 256
    max_sequence_length: int = 256
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Enabled
    rope_scaling: LlamaRopeScalingConfig = field(default_factory=LlamaRopeScalingConfig)


def create_llama_model(config: CppLlamaConfig | LlamaConfig) -> Llama:
    if isinstance(config, LlamaConfig):
        return Llama(config)
    return Llama(
        LlamaConfig(
            hidden_size=config.embedding_dim,
            intermediate_size=config.intermediate_dim,
            num_hidden_layers=config.num_blocks,
            num_attention_heads=config.num_heads,
            num_key_value_heads=config.num_groups,
            vocab_size=config.vocab_size,
            max_position_embeddings=config.max_sequence_length,
            rope_theta=config.theta,
            attention_dropout=config.dropout_prob,
            mlp_dropout=config.dropout_prob,
            runner_type=config.runner_type,
            weight_tying=config.weight_tying,
            rope_scaling=config.rope_scaling,
        )
    )
