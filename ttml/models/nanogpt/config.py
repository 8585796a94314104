"""NanoGPT's sizes."""

from dataclasses import KW_ONLY, dataclass, field

from ttml.device import GeluVariant
from ttml.models.recompute import RunnerType
from ttml.models.transformer import WeightTyingType


@dataclass
class NanoGPTExperimentalConfig:
    use_composite_layernorm: bool = False


@dataclass
class NanoGPTConfig:
    """The keyword-only fields are not in tt-train; their defaults give its model."""

    vocab_size: int = 50304
    block_size: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    dropout: float = 0.2
    bias: bool = True  # the layer norms' shifts
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Disabled
    positional_embedding_type: str = "trainable"
    experimental: NanoGPTExperimentalConfig = field(default_factory=NanoGPTExperimentalConfig)
    _: KW_ONLY
    linear_bias: bool = True
    layer_norm_eps: float = 1e-6
    gelu_variant: GeluVariant = GeluVariant.Accurate
    tile_aligned: bool = True  # pad an untied token table to a multiple of 32 rows
    embedding_dropout: float | None = None  # by default `dropout`
    attention_weight_dropout: float = 0.0
