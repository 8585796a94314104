"""Layers whose weights are split along an axis of the open mesh.

Each takes whole sizes and draws whole weights, so under one seed it starts as the plain layer does.
"""

from collections.abc import Callable

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.core.distributed import mesh
from ttml.device.mesh import Sharding
from ttml.modules.module_base import AbstractModuleBase
from ttml.modules.parameter import Parameter
from ttml.ops import distributed
from ttml.ops.collectives import GradOutputType

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]

ROWS, COLUMNS = 2, 3  # of a weight [1, 1, rows, columns]


def share(count: int, what: str, axis_name: str = "tp") -> int:
    """How many of `count` things each chip along the axis gets."""
    chips = mesh().axis_size(axis_name)
    if count % chips:
        raise ValueError(
            f"{count} {what} do not divide over the {chips} chips of mesh axis {axis_name!r}; "
            f"use a multiple of {chips}, or fewer chips"
        )
    return count // chips


def _mapper(axis_name: str, dim: int, count: int, what: str, sections: int = 1) -> Sharding:
    share(count, what, axis_name)
    return mesh().axis_mapper(axis_name, dim, sections)


class _ParallelLayer(AbstractModuleBase):
    def _lay_along(self, axis_name: str, sequence_parallel: bool) -> None:
        if sequence_parallel:
            raise ValueError(f"{type(self).__name__}: ttml has no sequence parallelism; give sequence_parallel=False")
        self.axis_name, self.cluster_axis = axis_name, mesh().axis_index(axis_name)
        self.tp_size = mesh().axis_size(axis_name)


class _ParallelLinear(_ParallelLayer):
    def __init__(
        self,
        shape: tuple[int, int],
        has_bias: bool,
        inits: tuple[init.Init | None, init.Init | None],
        mappers: tuple[Sharding, Sharding | None],
    ) -> None:
        self.out_features, self.in_features = shape
        if min(shape) < 1:
            raise ValueError(f"{type(self).__name__}: {shape[1]} inputs and {shape[0]} outputs must both be 1 or more")
        weight_init, bias_init = (each or init.uniform(-(shape[1] ** -0.5), shape[1] ** -0.5) for each in inits)
        self.weight = Parameter(weight_init((1, 1, *shape), mapper=mappers[0]))
        self.bias = Parameter(bias_init((1, 1, 1, shape[0]), mapper=mappers[1])) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        return self.project(x, self.weight.tensor, None if self.bias is None else self.bias.tensor)

    def project(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, linear: Product = ops.linear.linear
    ) -> Tensor:
        """`linear` on each chip, for any weight and bias that are split as this layer's are."""
        raise NotImplementedError


class ColumnParallelLinear(_ParallelLinear):
    """Each chip computes a part of the outputs from all of a replicated input.

    If the outputs are `sections` things side by side, such as keys and values, a chip gets a part of each.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        has_bias: bool = True,
        weight_init: init.Init | None = None,
        bias_init: init.Init | None = None,
        gather_output: bool = False,
        axis_name: str = "tp",
        *,
        sections: int = 1,
        sequence_parallel: bool = False,
    ) -> None:
        if gather_output and sections != 1:
            raise ValueError(f"ColumnParallelLinear: gather_output would interleave {sections} sections; use one")
        weight, bias = (_mapper(axis_name, dim, out_features, "output features", sections) for dim in (ROWS, COLUMNS))
        super().__init__((out_features, in_features), has_bias, (weight_init, bias_init), (weight, bias))
        self.gather_output = gather_output
        self._lay_along(axis_name, sequence_parallel)

    def project(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, linear: Product = ops.linear.linear
    ) -> Tensor:
        y = linear(distributed.broadcast(x, self.axis_name), weight, bias)
        return distributed.all_gather(y, -1, self.axis_name, GradOutputType.REPLICATED) if self.gather_output else y


class RowParallelLinear(_ParallelLinear):
    """Each chip multiplies a part of the inputs, and the products are summed over the chips."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        has_bias: bool = True,
        weight_init: init.Init | None = None,
        bias_init: init.Init | None = None,
        input_is_parallel: bool = False,
        axis_name: str = "tp",
        *,
        sequence_parallel: bool = False,
    ) -> None:
        mapper = _mapper(axis_name, COLUMNS, in_features, "input features")
        super().__init__((out_features, in_features), has_bias, (weight_init, bias_init), (mapper, None))
        self.input_is_parallel = input_is_parallel
        self._lay_along(axis_name, sequence_parallel)

    def project(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, linear: Product = ops.linear.linear
    ) -> Tensor:
        part = x if self.input_is_parallel else distributed.scatter(x, -1, self.axis_name)
        y = distributed.all_reduce(linear(part, weight, None), True, self.axis_name)
        return y if bias is None else ops.binary.add(y, bias)


class _ParallelEmbedding(_ParallelLayer):
    _dim: int
    _what: str

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_init: init.Init | None = None,
        axis_name: str = "tp",
        *,
        sequence_parallel: bool = False,
    ) -> None:
        shape = (1, 1, num_embeddings, embedding_dim)
        mapper = _mapper(axis_name, self._dim, shape[self._dim], self._what)
        self.weight = Parameter((weight_init or init.normal(0, 0.02))(shape, mapper=mapper))
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self._lay_along(axis_name, sequence_parallel)

    def _replicated(self, ids: Tensor) -> Tensor:
        if self.cluster_axis in Sharding.from_tensor(ids).axes:
            raise ValueError(
                f"{self._name}: the token ids differ along mesh axis {self.axis_name!r}, whose chips each need all "
                "of them; split the batch along another axis"
            )
        return ids


class VocabParallelEmbedding(_ParallelEmbedding):
    """Each chip holds a run of the table's rows, as a column-parallel output layer does, so the two can be tied."""

    _dim, _what = ROWS, "tokens in the vocabulary"

    @property
    def num_embeddings_per_partition(self) -> int:
        return self.num_embeddings // self.tp_size

    def forward(self, x: Tensor) -> Tensor:
        return distributed.vocab_parallel_embedding(self._replicated(x), self.weight.tensor, self.axis_name)


class FeatureParallelEmbedding(_ParallelEmbedding):
    """Each chip holds a part of every row. Without `gather_output`, that part is all that it gives."""

    _dim, _what = COLUMNS, "embedding features"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_init: init.Init | None = None,
        axis_name: str = "tp",
        gather_output: bool = True,
        *,
        sequence_parallel: bool = False,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, weight_init, axis_name, sequence_parallel=sequence_parallel)
        self.gather_output, self.embedding_dim_per_partition = gather_output, embedding_dim // self.tp_size

    def forward(self, x: Tensor) -> Tensor:
        y = ops.embedding.embedding(self._replicated(x), self.weight.tensor)
        return distributed.all_gather(y, -1, self.axis_name, GradOutputType.REPLICATED) if self.gather_output else y
