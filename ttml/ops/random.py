"""Random tensors, dropout and sampling. Each draws its seed from the AutoContext."""

import operator
import random
from collections.abc import Sequence
from typing import Any

from ttml import device
from ttml.autograd.context import context
from ttml.autograd.kernels import Differentiable
from ttml.autograd.recording import needs_grad, new_leaf
from ttml.autograd.tensor import Tensor
from ttml.device.kernels import special
from ttml.device.mesh import shards
from ttml.device.numerics.dtypes import FLOAT32, FLOATS, INT32, DataType
from ttml.device.ops import creation
from ttml.device.ops import random as draws
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.random import Dropout, rows_at, sample
from ttml.device.tensor.layout import TILE, Layout
from ttml.ops.operands import Operand, Size, apply_linear, as_tensor, check_number, optional, raw, sizes, stored

__all__ = [
    "dropout",
    "multinomial",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "standard_gamma",
]


def seed_of(op: str, dtype: DataType, seed: int | None = None) -> int:
    """The seed for a draw of floats."""
    if not (type(dtype) is DataType and dtype in FLOATS):
        raise TypeError(f"{op}: dtype {dtype} is not a float; use ttml.float32 or ttml.bfloat16, or randint")
    return context.next_seed() if seed is None else random.Random(int(seed)).getrandbits(63)


def uniform(
    shape: Sequence[int], seed: int, dtype: DataType, layout: Layout = TILE, a: float = 0.0, b: float = 1.0
) -> device.Tensor:
    if not a <= b:
        raise ValueError(f"rand: the lower end {a} must not be above the upper end {b}")
    return creation.uniform(shape, a, b, seed, dtype, layout)


def normal(
    shape: Sequence[int], seed: int, dtype: DataType, layout: Layout = TILE, mean: float = 0.0, std: float = 1.0
) -> device.Tensor:
    if not std >= 0:
        raise ValueError(f"randn: std is {std}; give 0 or more")
    return creation.normal(shape, mean, std, seed, dtype, layout)


def like(op: str, model: device.Tensor, dtype: DataType | None = None, *parameters: float) -> Tensor:
    """`rand` or `randn` in the shape of `model`. On a mesh, chips draw apart wherever `model` differs between them."""
    dtype, draw = dtype or model.dtype, uniform if op == "rand" else normal
    drawn = draw(model.shape, shards.seed_for(model, seed_of(op, dtype)), dtype, TILE, *parameters)
    if sharding := shards.sharding_of(model):
        shards.reshard(drawn, sharding)
    return Tensor(drawn)


def rand(*size: Size, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Uniform in [0, 1)."""
    dtype = dtype or FLOAT32
    return new_leaf(uniform(sizes(size), seed_of("rand", dtype), dtype), requires_grad)


def randn(*size: Size, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """Standard normal."""
    dtype = dtype or FLOAT32
    return new_leaf(normal(sizes(size), seed_of("randn", dtype), dtype), requires_grad)


def rand_like(input: Operand, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """`rand` in another tensor's shape and dtype."""
    return like("rand", stored("rand_like", input), dtype).requires_grad_(requires_grad)


def randn_like(input: Operand, *, dtype: DataType | None = None, requires_grad: bool = False) -> Tensor:
    """`randn` in another tensor's shape and dtype."""
    return like("randn", stored("randn_like", input), dtype).requires_grad_(requires_grad)


def randint(
    low: int = 0, high: Size | None = None, size: Sequence[int] | None = None, *, dtype: DataType | None = None
) -> Tensor:
    """Uniform integers from `low`, which may be left out, to `high - 1`."""
    given: list[Any] = [each for each in (low, high, size) if each is not None]
    *_, first, end, shape = 0, 0, *given
    if not isinstance(shape, tuple | list) or not first < end:
        raise ValueError(f"randint: takes [low,] high and a tuple of sizes, with low below high; not {given}")
    check_number("randint", first, dtype or INT32)
    check_number("randint", end - 1, dtype or INT32)
    return Tensor(creation.integers(sizes([shape]), int(first), int(end), context.next_seed(), dtype or INT32))


def randperm(n: int) -> Tensor:
    """The integers below `n`, in a random order."""
    return Tensor(draws.randperm(operator.index(n), context.next_seed()))


def multinomial(input: Operand, num_samples: int, replacement: bool = False) -> Tensor:
    """Positions drawn from each row in proportion to its weights, which need not sum to one."""
    weights, count = raw("multinomial", input), operator.index(num_samples)
    return Tensor(draws.multinomial(weights, count, replacement, context.next_seed()))


def poisson(input: Operand) -> Tensor:
    """A count for each rate."""
    return Tensor(draws.poisson(raw("poisson", input), context.next_seed()))


_GAMMA_DRAW = Differentiable(
    device.Kernel(lambda concentration, drawn: drawn, "standard_gamma"),
    concentration=lambda grad, concentration, result: grad * special.gamma_draw_slope(concentration, result),
)


def standard_gamma(input: Operand) -> Tensor:
    """A gamma draw of rate 1 for each concentration. Its gradient is that of the quantile that was drawn."""
    x = raw("standard_gamma", input)
    drawn = draws.standard_gamma(x, context.next_seed())
    return _GAMMA_DRAW((input, None), (x, drawn)) if needs_grad(input) else Tensor(drawn)


def check_probability(op: str, probability: float) -> float:
    if not 0 <= probability <= 1:
        raise ValueError(f"{op}: the dropout probability is {probability}; it must be between 0 and 1")
    return float(probability)


def draw_mask(op: str, x: device.Tensor, probability: float, per_device: bool = False) -> Dropout | None:
    """A new random mask, or None if nothing would be dropped."""
    if not check_probability(op, probability):
        return None
    if not x.spec.is_float:
        require_floats(op, input=x.spec)
    return Dropout(float(probability), shards.seed_for(x, context.next_seed(), per_device))


def dropped(input: Operand, probability: float, per_device: bool = False) -> Tensor:
    """With `per_device`, each chip of a mesh draws its own mask."""
    tensor = as_tensor("dropout", input)
    mask = draw_mask("dropout", tensor.value, probability, per_device)
    return tensor if mask is None else apply_linear("dropout", tensor, mask.apply, mask.apply)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """While `training`, zero each element with probability `p` and scale the rest to keep the mean."""
    if training:
        return dropped(input, p)
    check_probability("dropout", p)
    return as_tensor("dropout", input)


def sample_tokens(
    logits: Operand, temperature: float, seed: int, mask: Any, seed_axes: Sequence[int], positions: Any
) -> Tensor:
    scores, rows = raw("sample_op", logits), optional("sample_op", positions)
    scores = scores if rows is None else rows_at(scores, rows)
    return Tensor(sample(scores, temperature, seed, optional("sample_op", mask), seed_axes))
