"""tt-train's `gpt2` builder, which makes a NanoGPT."""

from dataclasses import dataclass, field
from enum import Enum

from ttml.models.nanogpt import NanoGPT, NanoGPTConfig, NanoGPTExperimentalConfig
from ttml.models.recompute import RunnerType
from ttml.models.transformer import WeightTyingType
from ttml.models.yaml_sizes import config_from


class PositionalEmbeddingType(Enum):
    Trainable = "trainable"
    Fixed = "fixed"


@dataclass(slots=True)
class GPT2TransformerConfig:
    num_heads: int = 6
    embedding_dim: int = 384
    dropout_prob: float = 0.2
    num_blocks: int = 6
    vocab_size: int = 256
    max_sequence_length: int = 256
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Disabled
    positional_embedding_type: PositionalEmbeddingType | str = PositionalEmbeddingType.Trainable
    experimental: NanoGPTExperimentalConfig = field(default_factory=NanoGPTExperimentalConfig)


def create_gpt2_model(config: GPT2TransformerConfig) -> NanoGPT:
    return NanoGPT(config_from(NanoGPTConfig, config))
