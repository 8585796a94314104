"""Building the model that a config describes."""

from ttml.common.config import ConfigOrPath, DeviceConfig, TransformerConfig, from_section, whole_config
from ttml.common.utils import round_up_to_tile
from ttml.models.llama import Llama, LlamaConfig, LlamaRopeScalingConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig, NanoGPTExperimentalConfig
from ttml.models.runner import RunnerType
from ttml.models.transformer import WeightTyingType


def create_transformer(sizes: TransformerConfig, use_tp: bool = False) -> NanoGPT | Llama:
    """The model of a `transformer_config`, with its vocabulary padded to whole tiles."""
    vocab_size = round_up_to_tile(sizes.vocab_size)
    runner_type = RunnerType.MemoryEfficient if sizes.runner_type == "memory_efficient" else RunnerType.Default
    weight_tying = WeightTyingType.Enabled if sizes.weight_tying == "enabled" else WeightTyingType.Disabled
    if sizes.model_type not in ("gpt2", "llama"):
        raise ValueError(f"transformer_config.model_type is {sizes.model_type!r}; use gpt2 or llama")
    if sizes.embedding_dim % sizes.num_heads:
        raise ValueError(f"embedding_dim {sizes.embedding_dim} must be a multiple of num_heads {sizes.num_heads}")
    if sizes.model_type == "llama":
        return Llama(
            LlamaConfig(
                hidden_size=sizes.embedding_dim,
                intermediate_size=sizes.intermediate_dim,
                num_hidden_layers=sizes.num_blocks,
                num_attention_heads=sizes.num_heads,
                num_key_value_heads=sizes.num_groups,
                vocab_size=vocab_size,
                max_position_embeddings=sizes.max_sequence_length,
                rope_theta=sizes.theta or LlamaConfig.rope_theta,
                attention_dropout=sizes.dropout_prob,
                mlp_dropout=sizes.dropout_prob,
                runner_type=runner_type,
                weight_tying=weight_tying,
                rope_scaling=from_section(LlamaRopeScalingConfig, sizes.rope_scaling or {}),
                use_tp=use_tp,
            )
        )
    if use_tp:
        raise ValueError("enable_tp needs model_type llama; gpt2 has no tensor-parallel form, so use enable_ddp")
    return NanoGPT(
        NanoGPTConfig(
            vocab_size=vocab_size,
            block_size=sizes.max_sequence_length,
            n_embd=sizes.embedding_dim,
            n_layer=sizes.num_blocks,
            n_head=sizes.num_heads,
            dropout=sizes.dropout_prob,
            bias=sizes.bias,
            linear_bias=sizes.bias,
            runner_type=runner_type,
            weight_tying=weight_tying,
            positional_embedding_type=sizes.positional_embedding_type,
            experimental=from_section(NanoGPTExperimentalConfig, sizes.experimental),
        )
    )


class TransformerModelFactory:
    """As tt-train's builders do, it ties a Llama's embedding to its head unless the config says otherwise."""

    def __init__(self, yaml_config: ConfigOrPath) -> None:
        config = whole_config(yaml_config)
        self.device_config = DeviceConfig(config)
        self.transformer_config = TransformerConfig(config)
        self.model_type = self.transformer_config.model_type
        if self.model_type == "llama" and self.transformer_config.weight_tying is None:
            self.transformer_config.weight_tying = "enabled"

    def create_model(self) -> NanoGPT | Llama:
        use_tp = self.device_config.enable_tp and self.device_config.total_devices() > 1
        return create_transformer(self.transformer_config, use_tp)
