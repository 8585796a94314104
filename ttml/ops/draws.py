"""tt-train's random tensors. Without a seed, each draws one from the AutoContext."""

import random
from collections.abc import Sequence

from ttml import device
from ttml.autograd.arrays import Mapper
from ttml.autograd.context import context
from ttml.autograd.tensor import Tensor
from ttml.device.mesh import shards
from ttml.device.numerics.dtypes import BFLOAT16, DataType
from ttml.device.ops import creation
from ttml.device.tensor.layout import TILE, Layout


def _seed(op: str, seed: int | None, dtype: DataType) -> int:
    if not (isinstance(dtype, DataType) and dtype.is_floating_point):
        raise TypeError(f"{op}: dtype {dtype} is not a float; use ttml.float32 or ttml.bfloat16, or randint")
    return context.next_seed() if seed is None else random.Random(int(seed)).getrandbits(63)


def _placed(value: device.Tensor, mapper: Mapper | None) -> Tensor:
    return Tensor(value) if mapper is None else Tensor.from_numpy(value.to_numpy(), value.layout, value.dtype, mapper)


def _uniform(
    shape: Sequence[int], seed: int, dtype: DataType, layout: Layout, a: float = 0.0, b: float = 1.0
) -> device.Tensor:
    if not a <= b:
        raise ValueError(f"rand: the lower end {a} must not be above the upper end {b}")
    return creation.uniform(shape, a, b, seed, dtype, layout)


def _normal(
    shape: Sequence[int], seed: int, dtype: DataType, layout: Layout, mean: float = 0.0, std: float = 1.0
) -> device.Tensor:
    if not std >= 0:
        raise ValueError(f"randn: std is {std}; give 0 or more")
    return creation.normal(shape, mean, std, seed, dtype, layout)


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
    return _placed(_uniform(shape, _seed("rand", seed, dtype), dtype, layout, a, b), mesh_mapper)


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
    return _placed(_normal(shape, _seed("randn", seed, dtype), dtype, layout, mean, std), mesh_mapper)


def like(op: str, model: device.Tensor, dtype: DataType | None = None, *parameters: float) -> Tensor:
    """`rand` or `randn` in the shape of `model`. On a mesh, chips draw apart wherever `model` differs between them."""
    dtype, draw = dtype or model.dtype, _uniform if op == "rand" else _normal
    drawn = draw(model.shape, shards.seed_for(model, _seed(op, None, dtype)), dtype, TILE, *parameters)
    if sharding := shards.sharding_of(model):
        shards.spread(drawn, sharding)
    return Tensor(drawn)
