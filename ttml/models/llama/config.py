"""Llama's sizes, under Hugging Face's names."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum
from typing import Any, Self

from ttml.device.tensor.layout import TILE_SIDE
from ttml.models.runner import RunnerType
from ttml.models.transformer import WeightTyingType, check_config

_SIZES = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("vocab_size", "max_position_embeddings"),
)


class EmbeddingPlacement(Enum):
    """How the token table lies on a tensor-parallel mesh."""

    Replicated = 0
    VocabParallel = 1
    FeatureParallel = 2


@dataclass(frozen=True)
class LlamaRopeScalingConfig:
    """Llama 3's stretch to a longer context. A zero factor or length turns it off."""

    scaling_factor: float = 0.0
    high_freq_factor: float = 4.0
    low_freq_factor: float = 1.0
    original_context_length: int = 0


@dataclass(frozen=True)
class LlamaConfig:
    """The keyword-only fields are not in tt-train; their defaults give its model."""

    hidden_size: int = 384
    intermediate_size: int | None = None
    num_hidden_layers: int = 6
    num_attention_heads: int = 6
    num_key_value_heads: int = 2
    vocab_size: int = 256
    max_position_embeddings: int = 256
    rope_theta: float = 10000.0
    attention_bias: bool = False
    rms_norm_eps: float = 1e-5
    attention_dropout: float = 0.0
    mlp_dropout: float = 0.0
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Disabled
    rope_scaling: LlamaRopeScalingConfig = field(default_factory=LlamaRopeScalingConfig)
    use_tp: bool = False
    embedding_placement: EmbeddingPlacement = EmbeddingPlacement.Replicated
    use_composite_sdpa: bool = False  # changes nothing: both names are one op here
    _: KW_ONLY
    head_dim: int | None = None  # by default the hidden size over the heads
    tile_aligned: bool = True  # pad the vocabulary to a multiple of 32, and demand one of the width and the context

    def __post_init__(self) -> None:
        optional = tuple(name for name in ("intermediate_size", "head_dim") if getattr(self, name) is not None)
        check_config(self, _SIZES + optional, ("attention_dropout", "mlp_dropout"))
        for name in ("hidden_size", "max_position_embeddings") if self.tile_aligned else ():
            self._check_divides(name, TILE_SIDE, "32, unless tile_aligned=False")
        if self.head_dim is None:
            self._check_divides("hidden_size", self.num_attention_heads, "num_attention_heads")
        self._check_divides("num_attention_heads", self.num_key_value_heads, "num_key_value_heads")
        if self.head_size % 2:
            raise ValueError(f"LlamaConfig: heads have size {self.head_size}; RoPE turns pairs, so it must be even")

    def _check_divides(self, name: str, divisor: int, what: str) -> None:
        if (size := getattr(self, name)) % divisor:
            raise ValueError(f"LlamaConfig: {name} must be divisible by {what}; {size} is no multiple of {divisor}")

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @classmethod
    def from_hf(cls, hf_config: Any, max_position_embeddings: int, **overrides: Any) -> Self:
        """From a Hugging Face Llama config, or the dict of its `config.json`. `overrides` are fields of this class."""
        given = hf_config if isinstance(hf_config, Mapping) else vars(hf_config)
        hf = {key: value for key, value in given.items() if value is not None}
        if missing := [key for key in (*_SIZES[:3], "vocab_size", "intermediate_size") if key not in hf]:
            raise ValueError(f"LlamaConfig.from_hf: the config has no {', '.join(missing)}; is it a Llama's?")
        if hf.get("hidden_act", "silu") != "silu" or hf.get("mlp_bias"):
            found = {key: hf.get(key) for key in ("hidden_act", "mlp_bias")}
            raise ValueError(f"LlamaConfig.from_hf: the config has {found}; only silu without biases is supported")
        rope = {**hf.get("rope_parameters", {}), **hf.get("rope_scaling", {})}
        values = {"num_key_value_heads": hf["num_attention_heads"], "rms_norm_eps": 1e-6}  # Hugging Face's defaults
        values |= {each.name: hf[each.name] for each in fields(cls) if each.name in hf}
        values |= {
            "max_position_embeddings": max_position_embeddings,
            "rope_theta": float(rope.get("rope_theta", hf.get("rope_theta", 10000.0))),
            "rope_scaling": overrides.get("rope_scaling") or _rope_scaling(rope),
            "weight_tying": WeightTyingType(int(hf.get("tie_word_embeddings", False))),
        }
        return cls(**values | overrides)


def _rope_scaling(rope: Mapping[str, Any]) -> LlamaRopeScalingConfig:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return LlamaRopeScalingConfig()
    keys = ("factor", "high_freq_factor", "low_freq_factor", "original_max_position_embeddings")
    if kind != "llama3" or not all(key in rope for key in keys):
        raise ValueError(f"LlamaConfig.from_hf: RoPE scaling {dict(rope)} is not supported; llama3 with {keys} is")
    return LlamaRopeScalingConfig(*(rope[key] for key in keys))
