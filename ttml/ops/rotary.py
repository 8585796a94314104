"""Rotary position embedding (RoPE). The name `ttml.ops.rope` is tt-train's."""

from dataclasses import dataclass

from ttml import device
from ttml.autograd.tensor import Tensor
from ttml.device.ops import rotary
from ttml.ops.operands import apply_linear, shape_of

__all__ = ["rope"]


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
    def tables(self) -> rotary.Tables:
        return rotary.Tables(self.cos_cache, self.sin_cache, self.trans_mat)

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


def rotate(input: Tensor, tables: rotary.Tables, start: int) -> Tensor:
    maps = (
        lambda x: rotary.rope(x, tables, start),
        lambda grad: rotary.rope(grad, tables, start, direction=-1.0),
    )
    return apply_linear("rope", input, *maps)


def rope(input: Tensor, theta: float = 10000.0, position: int = 0) -> Tensor:
    """Rotary embedding of the adjacent pairs in `input` [..., S, D], whose first row is at `position`.

    The tables are made at each call; `ttml.ops.rope` keeps them, and has Llama 3's scaling.
    """
    if len(shape := shape_of("rope", input)) < 2:
        raise ValueError(f"rope: shape {shape} must end in [positions, head size]")
    rows, width = shape[-2:]
    return rotate(input, rotary.tables(rotary.frequencies(width, theta), range(position, position + rows)), 0)
