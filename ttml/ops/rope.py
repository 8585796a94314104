"""Rotary position embedding of adjacent pairs."""

from dataclasses import dataclass

from ttml import device
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import rope as rotary
from ttml.ops.layer_support import takes_operands

__all__ = ["RopeScalingParams", "RotaryEmbeddingParams", "build_rope_params", "rope"]


@dataclass
class RopeScalingParams:
    """Llama 3's stretch to a longer context. A zero length or factor turns it off."""

    original_context_length: int = 0
    scaling_factor: float = 0.0
    high_freq_factor: float = 4.0
    low_freq_factor: float = 1.0


@dataclass(frozen=True, eq=False)
class RotaryEmbeddingParams:
    """What `build_rope_params` was given, and the tables that it made."""

    sequence_length: int
    head_dim: int
    theta: float
    rope_scaling_params: RopeScalingParams
    cos_cache: device.Tensor
    sin_cache: device.Tensor
    trans_mat: device.Tensor

    @property
    def neg_cos_cache(self) -> device.Tensor:
        """The cosines of the negated angles."""
        return self.cos_cache

    @property
    def neg_sin_cache(self) -> device.Tensor:
        return -self.sin_cache


def build_rope_params(
    sequence_length: int,
    head_dim: int,
    theta: float = 10000.0,
    rope_scaling_params: RopeScalingParams = RopeScalingParams(),  # noqa: B008 (tt-train's signature; only read)
) -> RotaryEmbeddingParams:
    """The cosine and sine tables that `rope` needs, for positions below `sequence_length`."""
    if sequence_length < 0:
        raise ValueError(f"rope: sequence_length is {sequence_length}; it must be zero or more")
    rates, scaling = rotary.frequencies(head_dim, theta), rope_scaling_params
    if scaling.scaling_factor and scaling.original_context_length:
        factors = scaling.scaling_factor, scaling.low_freq_factor, scaling.high_freq_factor
        rates = rotary.stretched(rates, scaling.original_context_length, *factors)
    tables = rotary.tables(rates, range(sequence_length))
    return RotaryEmbeddingParams(sequence_length, head_dim, theta, scaling, *tables)


def rotate(tensor: Tensor, tables: rotary.Tables, start: int) -> Tensor:
    turned = rotary.rope(tensor.get_value(), tables, start)
    return record(turned, (tensor, lambda grad: rotary.rope(grad, tables, start, direction=-1.0)))


@takes_operands
def rope(input: Tensor, rope_params: RotaryEmbeddingParams, token_position: int = 0) -> Tensor:
    """Turn the pairs (2i, 2i + 1) of `input` [..., S, D], whose first row is at `token_position`."""
    tables = rotary.Tables(rope_params.cos_cache, rope_params.sin_cache, rope_params.trans_mat)
    return rotate(input, tables, token_position)
