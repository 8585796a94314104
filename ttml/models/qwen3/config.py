"""Qwen3's sizes, under Hugging Face's names."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ttml.models.llama.config import SIZES, LlamaRopeScalingConfig, check_heads, fields_from_hf
from ttml.models.recompute import RunnerType
from ttml.models.transformer import WeightTyingType, check_config

Qwen3RopeScalingConfig = LlamaRopeScalingConfig


@dataclass(frozen=True)
class Qwen3Config:
    hidden_size: int = 1024
    intermediate_size: int = 3072
    num_hidden_layers: int = 28
    num_attention_heads: int = 16
    num_key_value_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 256
    max_position_embeddings: int = 512
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    attention_dropout: float = 0.0  # unused, as in tt-train
    rope_theta: float = 1e6
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Disabled
    rope_scaling: Qwen3RopeScalingConfig = field(default_factory=Qwen3RopeScalingConfig)
    _: KW_ONLY
    attention_weight_dropout: float = 0.0  # what Hugging Face calls `attention_dropout`
    padding_idx: int | None = None  # the row of the token table that gets no gradient from being looked up

    def __post_init__(self) -> None:
        check_config(self, (*SIZES, "intermediate_size", "head_dim"), ("attention_weight_dropout",))
        check_heads(self)

    @property
    def head_size(self) -> int:
        return self.head_dim

    @property
    def mlp_width(self) -> int:
        return self.intermediate_size


def create_qwen3_config_from_hf(
    hf_config: Any, max_sequence_length: int, runner_type: RunnerType = RunnerType.Default
) -> Qwen3Config:
    """From a Hugging Face Qwen3 config, the dict of its `config.json`, or the folder that holds that file."""
    values = fields_from_hf(Qwen3Config, "qwen3", hf_config, max_sequence_length, {"runner_type": runner_type})
    absent = {"head_dim": values["hidden_size"] // values["num_attention_heads"], "attention_bias": True}
    return Qwen3Config(**absent | values)
