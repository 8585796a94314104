"""Llama's sizes, under Hugging Face's names."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Self

from ttml import ops
from ttml.device.tensor.layout import TILE_SIDE, round_up
from ttml.models.hf_config import require, require_causal_attention
from ttml.models.recompute import RunnerType
from ttml.models.transformer import WeightTyingType, check_config, check_multiple
from ttml.ops.rotary import RopeScalingParams, RotaryEmbeddingParams
from ttml.parallel import TPStrategy

SIZES = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("vocab_size", "max_position_embeddings"),
)
HF_FIELDS = (*SIZES, "intermediate_size", "head_dim", "attention_bias", "attention_dropout", "rms_norm_eps")


class EmbeddingPlacement(Enum):
    """How the token table lies on a tensor-parallel mesh."""

    Replicated = "replicated"
    VocabParallel = "vocab_parallel"
    FeatureParallel = "feature_parallel"

    @classmethod
    def from_string(cls, name: str) -> Self:
        short = {"vocab": "vocab_parallel", "feature": "feature_parallel"}
        short |= dict.fromkeys(("none", "disabled", "off"), "replicated")
        word, values = name.strip().lower(), [member.value for member in cls]
        if short.get(word, word) not in values:
            raise ValueError(f"EmbeddingPlacement: {name!r} is unknown; use one of {', '.join(values)}")
        return cls(short.get(word, word))


@dataclass(frozen=True)
class LlamaRopeScalingConfig:
    """Llama 3's stretch to a longer context. A zero factor or length turns it off."""

    scaling_factor: float = 0.0
    high_freq_factor: float = 4.0
    low_freq_factor: float = 1.0
    original_context_length: int = 0

    @classmethod
    def linear(cls, factor: float) -> Self:
        """Every pair slows by `factor`, since none makes a whole turn in a context of one position."""
        return cls(factor, original_context_length=1)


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
    output_bias: bool = True  # whether `attention_bias` covers the output projection; in Qwen2 it does not
    tile_aligned: bool = True  # pad the vocabulary to a multiple of 32, and demand one of the width and the context
    attention_weight_dropout: float = 0.0  # what Hugging Face calls `attention_dropout`
    padding_idx: int | None = None  # the row of the token table that gets no gradient from being looked up
    tp_strategy: InitVar[TPStrategy | None] = None  # tt-train's later way to say `use_tp`

    def __post_init__(self, tp_strategy: TPStrategy | None) -> None:
        if tp_strategy is not None:
            if tp_strategy.sequence_parallel:
                raise ValueError("LlamaConfig: ttml has no sequence parallelism; give TPStrategy.TENSOR")
            object.__setattr__(self, "use_tp", tp_strategy.tensor_parallel)
        optional = tuple(name for name in ("intermediate_size", "head_dim") if getattr(self, name) is not None)
        check_config(self, SIZES + optional, ("attention_dropout", "mlp_dropout", "attention_weight_dropout"))
        for name in ("hidden_size", "max_position_embeddings") if self.tile_aligned else ():
            check_multiple(self, name, TILE_SIDE, "32, unless tile_aligned=False")
        if self.head_dim is None:
            check_multiple(self, "hidden_size", self.num_attention_heads, "num_attention_heads")
        check_heads(self)

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def mlp_width(self) -> int:
        return self.intermediate_size or compute_swiglu_intermediate_size(self.hidden_size)

    @classmethod
    def from_hf(cls, hf_config: Any, max_position_embeddings: int, **overrides: Any) -> Self:
        """From a Hugging Face Llama config, the dict of its `config.json`, or the folder that holds that file.

        `overrides` are fields of this class.
        """
        return cls(**fields_from_hf(cls, "llama", hf_config, max_position_embeddings, overrides))


def compute_swiglu_intermediate_size(hidden_size: int, multiple_of: int = 256) -> int:
    """8/3 of the hidden size, which gives three matrices the parameters of GPT's two, rounded up."""
    return round_up(8 * hidden_size // 3, multiple_of)


def check_heads(config: Any) -> None:
    check_multiple(config, "num_attention_heads", config.num_key_value_heads, "num_key_value_heads")
    if (size := config.head_size) % 2:
        raise ValueError(f"{type(config).__name__}: heads have size {size}; RoPE turns pairs, so it must be even")


def rope_params_of(config: Any) -> RotaryEmbeddingParams:
    scaling = RopeScalingParams(**asdict(config.rope_scaling))
    return ops.rope.build_rope_params(config.max_position_embeddings, config.head_size, config.rope_theta, scaling)


def fields_from_hf(
    kind: type, model_type: str, hf_config: Any, context_length: int, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments for `kind`, a config with Llama's fields, from a Hugging Face config of `model_type`."""
    if isinstance(hf_config, str | Path):
        hf_config = json.loads((Path(hf_config) / "config.json").read_bytes())
    given = hf_config if isinstance(hf_config, Mapping) else vars(hf_config)
    hf, owner = {key: value for key, value in given.items() if value is not None}, kind.__name__
    if (found := hf.get("model_type", getattr(hf_config, "model_type", model_type))) != model_type:
        raise ValueError(f"{owner}: the config's model_type is {found!r}; give that of a {model_type} model")
    if missing := [key for key in (*SIZES[:3], "vocab_size", "intermediate_size") if key not in hf]:
        raise ValueError(f"{owner}: the config has no {', '.join(missing)}; is it a {model_type} model's?")
    rope = hf.get("rope_scaling") or hf.get("rope_parameters", {})  # in transformers too, one replaces the other
    rope = {**rope, **{key: hf[key] for key in ["original_max_position_embeddings"] if key in hf}}  # the outer wins
    require(hf, hidden_act=["silu", "swish"], mlp_bias=[False])
    require({**hf, **rope}, partial_rotary_factor=[1])
    if model_type == "qwen3":  # it gives a size even where `use_sliding_window` is off
        hf.pop("sliding_window", None)
    require_causal_attention(hf, context_length)
    values = {"num_key_value_heads": hf["num_attention_heads"], "rms_norm_eps": 1e-6}  # Hugging Face's defaults
    values |= {key: hf[key] for key in HF_FIELDS if key in hf}
    if theta := rope.get("rope_theta", hf.get("rope_theta")):
        values["rope_theta"] = float(theta)
    return values | {
        "max_position_embeddings": context_length,
        "rope_scaling": overrides.get("rope_scaling") or _rope_scaling(owner, rope),
        "weight_tying": WeightTyingType(int(hf.get("tie_word_embeddings", False))),
        **overrides,
    }


def _rope_scaling(owner: str, rope: Mapping[str, Any]) -> LlamaRopeScalingConfig:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return LlamaRopeScalingConfig()
    if kind == "linear" and rope.get("factor"):
        return LlamaRopeScalingConfig.linear(rope["factor"])
    keys = ("factor", "high_freq_factor", "low_freq_factor", "original_max_position_embeddings")
    if kind != "llama3" or not all(key in rope for key in keys):
        raise ValueError(f"{owner}: RoPE scaling {dict(rope)} is not supported; give linear, or llama3 with {keys}")
    return LlamaRopeScalingConfig(*(rope[key] for key in keys))
