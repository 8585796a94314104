"""Building the model that a config describes."""

from typing import Any

from ttml.common.config import (
    ConfigOrPath,
    DeviceConfig,
    MultiHostConfig,
    PipelineParallelHostConfig,
    TransformerConfig,
    get_multihost_config,
    whole_config,
)
from ttml.common.utils import round_up_to_tile
from ttml.models import MODEL_TYPES, BaseTransformer, NanoGPTConfig
from ttml.models.distributed import gpt2
from ttml.models.distributed.pipeline_parallel.llama import PipelineParallelConfig, PipelineParallelLlama
from ttml.models.yaml_sizes import config_from, keys_of


def create_transformer(
    sizes: TransformerConfig, use_tp: bool = False, stages: PipelineParallelHostConfig | None = None
) -> BaseTransformer:
    """The model of a `transformer_config`, with its vocabulary padded to whole tiles; or this rank's stage of it."""
    if sizes.model_type not in MODEL_TYPES:
        raise ValueError(f"transformer_config.model_type is {sizes.model_type!r}; use {' or '.join(MODEL_TYPES)}")
    model_type, config_type = MODEL_TYPES[sizes.model_type]
    if use_tp:
        check_tensor_parallel(config_type)
    if sizes.embedding_dim % sizes.num_heads and not any(key.endswith("head_dim") for key in vars(sizes)):
        raise ValueError(f"embedding_dim {sizes.embedding_dim} must be a multiple of num_heads {sizes.num_heads}")
    config: Any = config_from(
        config_type, vars(sizes) | {"vocab_size": round_up_to_tile(sizes.vocab_size), "use_tp": use_tp}
    )
    if stages is None:
        return gpt2.create_gpt2_model(config) if use_tp and config_type is NanoGPTConfig else model_type(config)
    if sizes.model_type != "llama":
        raise ValueError(f"pipeline_parallel_config needs model_type llama, not {sizes.model_type}")
    return PipelineParallelLlama(config, PipelineParallelConfig(stages.num_blocks, stages.blocks_per_rank))


def check_tensor_parallel(config_type: type) -> None:
    able = {name: each for name, (_, each) in MODEL_TYPES.items() if each is NanoGPTConfig or "use_tp" in keys_of(each)}
    if config_type not in able.values():
        raise ValueError(
            f"enable_tp needs model_type {' or '.join(able)}; this model has no such form, so use enable_ddp"
        )


class TransformerModelFactory:
    """As tt-train's builders do, it ties a Llama's embedding to its head unless the config says otherwise."""

    def __init__(self, yaml_config: ConfigOrPath) -> None:
        config = whole_config(yaml_config)
        self.device_config = DeviceConfig(config)
        self.transformer_config = TransformerConfig(config)
        hosts = config.get("training_config", {}).get("multihost_config")
        self.multihost_config = get_multihost_config(hosts) if hosts else MultiHostConfig({})
        self.model_type = self.transformer_config.model_type
        if self.model_type == "llama" and self.transformer_config.weight_tying is None:
            self.transformer_config.weight_tying = "enabled"

    def create_model(self) -> BaseTransformer:
        use_tp = self.device_config.enable_tp and self.device_config.total_devices() > 1
        return create_transformer(self.transformer_config, use_tp, self.multihost_config.pipeline_parallel_config)
