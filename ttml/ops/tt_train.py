"""tt-train's names for the ops. Each class here becomes the module `ttml.ops.NAME`, and only adapts arguments."""

import math
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TypeVar, cast

from ttml import device
from ttml.autograd.arrays import Mapper
from ttml.autograd.tensor import Tensor
from ttml.device import GeluVariant
from ttml.device.numerics.dtypes import BFLOAT16, DataType
from ttml.device.ops.attention import AttentionOptions
from ttml.device.ops.losses import Classes
from ttml.device.ops.views import view_reshape
from ttml.device.tensor.layout import TILE, Layout
from ttml.ops import (
    collectives,
    elementwise,
    feed_forward,
    heads,
    indexing,
    linalg,
    losses,
    norms,
    random,
    reductions,
    rotary,
    sdpa,
    views,
)
from ttml.ops.losses import ReduceType
from ttml.ops.operands import Operand, optional, raw, shape_of

Namespace = TypeVar("Namespace", bound=type)

_GELU_FORMS = {GeluVariant.Accurate: "none", GeluVariant.Tanh: "tanh"}


def _module(namespace: Namespace) -> Namespace:
    """An importable module with the members of a class."""
    module = ModuleType(f"ttml.ops.{namespace.__name__}", namespace.__doc__)
    names = [name for name in vars(namespace) if not name.startswith("_")]
    vars(module).update({name: getattr(namespace, name) for name in names}, __all__=names)
    sys.modules[module.__name__] = module
    return cast(Namespace, module)


distributed = sys.modules["ttml.ops.distributed"] = collectives  # whose arguments are tt-train's already


def _placed(value: device.Tensor, mapper: Mapper | None) -> Tensor:
    return Tensor(value) if mapper is None else Tensor.from_numpy(value.to_numpy(), value.layout, value.dtype, mapper)


def rand(
    shape: Sequence[int],
    a: float = 0.0,
    b: float = 1.0,
    *,
    seed: int | None = None,
    dtype: DataType = BFLOAT16,
    layout: Layout = TILE,
    mesh_mapper: Mapper | None = None,
) -> Tensor:
    """Uniform in [a, b)."""
    return _placed(random.uniform(shape, random.seed_of("rand", dtype, seed), dtype, layout, a, b), mesh_mapper)


def randn(
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    *,
    seed: int | None = None,
    dtype: DataType = BFLOAT16,
    layout: Layout = TILE,
    mesh_mapper: Mapper | None = None,
) -> Tensor:
    """Normal, with the given mean and standard deviation."""
    return _placed(random.normal(shape, random.seed_of("randn", dtype, seed), dtype, layout, mean, std), mesh_mapper)


@_module
class binary:
    """Arithmetic on two operands, which broadcast. Either may be a number or an array."""

    @staticmethod
    def add(a: Operand, b: Operand) -> Tensor:
        """a + b."""
        return elementwise.add(a, b)

    @staticmethod
    def sub(a: Operand, b: Operand) -> Tensor:
        """a - b."""
        return elementwise.sub(a, b)

    @staticmethod
    def mul(a: Operand, b: Operand) -> Tensor:
        """a times b."""
        return elementwise.mul(a, b)

    @staticmethod
    def div(a: Operand, b: Operand) -> Tensor:
        """a / b, as floats."""
        return elementwise.div(a, b)

    @staticmethod
    def max(a: Operand, b: Operand) -> Tensor:
        """The greater of each pair. A tie halves the gradient."""
        return elementwise.maximum(a, b)

    @staticmethod
    def min(a: Operand, b: Operand) -> Tensor:
        """The lesser of each pair. A tie halves the gradient."""
        return elementwise.minimum(a, b)


@_module
class unary:
    """Functions of one tensor."""

    @staticmethod
    def relu(tensor: Operand) -> Tensor:
        """max(x, 0)."""
        return elementwise.relu(tensor)

    @staticmethod
    def silu(tensor: Operand, use_composite_bw: bool = False) -> Tensor:
        """x times sigmoid(x). Only `hardware` numerics tell the two gradients of `use_composite_bw` apart."""
        if use_composite_bw:
            return elementwise.COMPOSITE_SILU((tensor,), (raw("silu", tensor),))
        return elementwise.silu(tensor)

    @staticmethod
    def gelu(tensor: Operand, *, variant: GeluVariant = GeluVariant.Accurate) -> Tensor:
        """GELU, in its erf form or with `GeluVariant.Tanh`."""
        if variant not in _GELU_FORMS:
            raise ValueError(f"gelu: variant {variant} has no gradient; use GeluVariant.Accurate or GeluVariant.Tanh")
        return elementwise.gelu(tensor, _GELU_FORMS[variant])

    @staticmethod
    def exp(tensor: Operand) -> Tensor:
        """The exponential."""
        return elementwise.exp(tensor)

    @staticmethod
    def clip(tensor: Operand, lo: float | None, hi: float | None) -> Tensor:
        """Limit to [lo, hi]. The gradient passes at both ends."""
        return elementwise.clamp(tensor, lo, hi)

    @staticmethod
    def log_softmax(tensor: Operand, dim: int) -> Tensor:
        """The logarithm of softmax along `dim`."""
        return reductions.log_softmax(tensor, dim)

    @staticmethod
    def log_softmax_moreh(tensor: Operand, dim: int) -> Tensor:
        """The same as `log_softmax`."""
        return reductions.log_softmax(tensor, dim)

    @staticmethod
    def mean(tensor: Operand) -> Tensor:
        """The mean of everything, with each axis kept at size one."""
        return reductions.mean(tensor, keepdim=True)

    @staticmethod
    def broadcast_batch(tensor: Operand, new_batch_dim: int) -> Tensor:
        """Repeat a batch of one."""
        return views.expanded("broadcast_batch", tensor, (new_batch_dim, *shape_of("broadcast_batch", tensor)[1:]))


@_module
class reshape:
    """Reshaping."""

    @staticmethod
    def reshape(tensor: Operand, shape: Sequence[int]) -> Tensor:
        """The same elements in row-major order. One size may be -1."""
        return views.reshaped(tensor, shape)


@_module
class matmul:
    """The matrix product."""

    @staticmethod
    def matmul_op(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
        """a @ b on the last two axes, either transposed first, with the batch axes broadcast."""
        return linalg.product(a, b, transpose_a, transpose_b)


@_module
class linear:
    """The linear layer's op."""

    @staticmethod
    def linear(tensor: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`tensor` [..., in] times `weight` [out, in] transposed, plus `bias`. The parameters may have leading ones."""
        return linalg.linear(tensor, weight, bias)


@_module
class embedding:
    """Token embedding."""

    @staticmethod
    def embedding(tensor: Tensor, weight: Tensor) -> Tensor:
        """Ids [B, 1, 1, S] and a table [1, 1, V, E] give [B, 1, S, E]. Ids of any other shape give [*ids, E]."""
        return indexing.embedding(indexing.token_rows(raw("embedding", tensor)), weight)


@_module
class dropout:
    """Dropout."""

    @staticmethod
    def dropout(tensor: Tensor, probability: float, use_per_device_seed: bool = False) -> Tensor:
        """Zero each element with `probability`, and scale the survivors to keep the mean."""
        return random.dropped(tensor, probability, use_per_device_seed)


@_module
class sample:
    """Choosing the next token."""

    @staticmethod
    def sample_op(
        logits: Tensor,
        temperature: float,
        seed: int,
        logits_mask: Tensor | device.Tensor | None = None,
        seed_axes: Sequence[int] | None = None,
        positions: Tensor | device.Tensor | None = None,
        *,
        logits_padding_mask: Tensor | device.Tensor | None = None,
    ) -> Tensor:
        """A UINT32 token for each row of `logits` [..., V], in shape [..., 1]. Temperature 0 takes the largest.

        `logits_mask`, which some versions of tt-train call `logits_padding_mask`, is subtracted.
        With `positions`, one for each sequence, only those rows are drawn: [B, 1, 1, 1].
        On a mesh, chips draw different noise along `seed_axes` and wherever their logits differ.
        """
        mask = logits_padding_mask if logits_mask is None else logits_mask
        return random.sample_tokens(logits, temperature, seed, mask, seed_axes or (), positions)


@_module
class layernorm:
    """Layer normalisation over the last axis."""

    @staticmethod
    def layernorm(tensor: Tensor, gamma: Tensor, beta: Tensor | None = None, *, epsilon: float = 1e-6) -> Tensor:
        """Give each row mean 0 and variance 1; then scale by `gamma` and add `beta`."""
        return norms.normalize_rows("layernorm", tensor, _required("layernorm", gamma), beta, epsilon, centred=True)

    composite_layernorm = layernorm


@_module
class rmsnorm:
    """Root-mean-square normalisation over the last axis."""

    @staticmethod
    def rmsnorm(tensor: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
        """`gamma * x / sqrt(mean(x * x) + epsilon)`."""
        return norms.normalize_rows("rmsnorm", tensor, _required("rmsnorm", gamma), None, epsilon, centred=False)

    rmsnorm_composite = rmsnorm


def _required(op: str, gamma: Tensor | None) -> Tensor:
    if gamma is None:
        raise TypeError(f"{op}: gamma is a NoneType; give a Tensor, or use ttml.layer_norm or ttml.rms_norm")
    return gamma


@_module
class attention:
    """Scaled dot-product attention."""

    @staticmethod
    def scaled_dot_product_attention(
        query: Tensor, key: Tensor, value: Tensor, mask: Tensor | device.Tensor | None = None
    ) -> Tensor:
        """In `mask`, 1 attends and 0 blocks. None is causal, with the queries at the end of the keys."""
        op = "scaled_dot_product_attention"
        queries, keys = shape_of(op, query), shape_of(op, key)
        offset = keys[2] - queries[2] if mask is None and len(queries) == len(keys) == 4 else None
        return sdpa.attend(query, key, value, AttentionOptions(None, offset, optional(op, mask)))

    @staticmethod
    def scaled_dot_product_attention_composite(
        query: Tensor, key: Tensor, value: Tensor, mask: Tensor | device.Tensor | None = None
    ) -> Tensor:
        """The same op, except that without a mask every query sees every key."""
        op = "scaled_dot_product_attention_composite"
        return sdpa.attend(query, key, value, AttentionOptions(mask=optional(op, mask), composite=True))


@_module
class multi_head_utils:
    """Splitting projections into attention heads, and joining them again."""

    @staticmethod
    def split_heads(x: Tensor, num_heads: int) -> Tensor:
        """[B, 1, S, H * D] to [B, H, S, D]."""
        return heads.split_heads(x, num_heads)[0]

    @staticmethod
    def heads_creation(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 1, S, 3 * E], laid out as queries, keys and values, to three [B, H, S, D]."""
        query, key, value = heads.split_heads(qkv, num_heads, num_heads, num_heads)
        return query, key, value

    @staticmethod
    def grouped_heads_creation(
        qs: Tensor, kvs: Tensor, num_heads: int, num_groups: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`kvs` is [B, 1, S, 2 * G * D]: all of the keys, then all of the values."""
        key, value = heads.split_heads(kvs, num_groups, num_groups)
        (query,) = heads.split_heads(qs, num_heads)
        if num_heads % num_groups or (query.shape[0], query.shape[3]) != (key.shape[0], key.shape[3]):
            raise ValueError(
                f"grouped_heads_creation: queries {query.shape} and keys {key.shape} must agree in batch and head "
                "size, with num_heads a multiple of num_groups"
            )
        return query, key, value

    @staticmethod
    def heads_fusion(x: Tensor) -> Tensor:
        """[B, H, S, D] to [B, 1, S, H * D]."""
        return heads.join_heads(x)


@_module
class rope:
    """Rotary position embedding of adjacent pairs."""

    RopeScalingParams = rotary.RopeScalingParams
    RotaryEmbeddingParams = rotary.RotaryEmbeddingParams
    build_rope_params = staticmethod(rotary.build_rope_params)

    @staticmethod
    def rope(input: Tensor, rope_params: rotary.RotaryEmbeddingParams, token_position: int = 0) -> Tensor:
        """Turn the pairs (2i, 2i + 1) of `input` [..., S, D], whose first row is at `token_position`."""
        return rotary.rotate(input, rope_params.tables, token_position)


@_module
class swiglu:
    """Llama's gated feed-forward layer."""

    @staticmethod
    def swiglu(
        tensor: Tensor, w1: Tensor, w2: Tensor, w3: Tensor, dropout_prob: float = 0.0, use_per_device_seed: bool = True
    ) -> Tensor:
        """`dropout(down(silu(gate(x)) * up(x)))`, for the linear weights `w1` (gate), `w2` (down) and `w3` (up)."""
        return random.dropped(feed_forward.swiglu(tensor, w1, w2, w3), dropout_prob, use_per_device_seed)


def _only_mean(op: str, reduce: ReduceType) -> None:
    if reduce != ReduceType.MEAN:
        raise NotImplementedError(f"{op}: tt-train has only MEAN, not {reduce!r}; ttml.{op} has all three reductions")


@_module
class loss:
    """Losses."""

    @staticmethod
    def cross_entropy_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
        """Logits [B, 1, S, V] against class targets [B, S]. NONE gives each token's loss, as [B, 1, S, 1]."""
        shape, classes = shape_of("cross_entropy_loss", prediction), raw("cross_entropy_loss", target)
        if len(shape) != 4 or shape[1] != 1 or classes.shape != (shape[0], shape[2]):
            raise RuntimeError(
                f"cross_entropy_loss: logits {shape} and targets {classes.shape} must be [B, 1, S, V] and [B, S]; "
                "ttml.cross_entropy takes other ranks"
            )
        column = view_reshape(classes, (*shape[:-1], 1))
        return losses.class_loss("cross_entropy", prediction, Classes(column, True, ReduceType(reduce).name.lower()))

    @staticmethod
    def nll_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
        """Log-probabilities [..., V] against a class target for each row. Targets of -100 are left out."""
        _only_mean("nll_loss", reduce)
        shape, classes = shape_of("nll_loss", prediction), raw("nll_loss", target)
        if not shape or math.prod(shape[:-1]) != classes.spec.size:
            raise ValueError(f"nll_loss: targets {classes.shape} must have one class for each row of {shape}")
        column = view_reshape(classes, (*shape[:-1], 1))
        return losses.class_loss("nll_loss", prediction, Classes(column, False, "mean", ignore_index=-100))

    @staticmethod
    def mse_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
        """The mean squared difference, with every size 1."""
        _only_mean("mse_loss", reduce)
        return losses.reduced("mse_loss", losses.mse_loss(prediction, target, reduction="none"), "mean", keepdim=True)

    ReduceType = losses.ReduceType
