"""Programs that pass shards between the chips of a mesh, and a vocabulary split over them.

Off a mesh, each collective returns its operand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ttml.device.card.program import Collective
from ttml.device.kernels.jobs import Engine, Plan
from ttml.device.kernels.tracing import Block
from ttml.device.mesh import REPLICATE, Axis, Mesh, PerChip, Shard, Sharding, shards
from ttml.device.numerics.dtypes import BFLOAT16, BLOCK_FLOATS, FLOAT32, INT32, NUMPY_BFLOAT16, Array, DataType
from ttml.device.ops import reductions
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.runtime import on_card
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import COLUMN, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import normalize_dim

Axes = Axis | list[str] | list[int] | tuple[int, ...]


@dataclass(frozen=True)
class CollectiveJob:
    """In each group of chips along `axes`: reduce the shards by `method` and cut the result, or join the shards."""

    mesh: Mesh
    axes: tuple[int, ...]
    method: str | None  # sum, mean or max
    cut: int | None = None  # each chip keeps its part of this dim
    join: int | None = None

    @property
    def chips(self) -> int:
        return self.mesh.count(self.axes)

    @property
    def laps(self) -> int:
        """How often the data goes along the line of chips: once to be reduced, and once to be shared."""
        return (self.method is not None) + (self.cut is None)

    def compile(self, engine: Engine) -> NoReturn:
        raise RuntimeError(f"a collective on {self.mesh} cannot run on one chip")

    def across_chips(self, operands: Sequence[Any], outputs: Sequence[Tensor], mesh: Mesh) -> None:
        (source,), (out,) = operands, outputs
        before = Sharding.differing(mesh, shards.differing_axes(operands))
        if source.spec is source.buffer.spec:
            before = shards.sharding_of(source) or before
        placement = REPLICATE if self.cut is None else Shard(self.cut)
        placements = tuple(placement if axis in self.axes else each for axis, each in enumerate(before.placements))
        after = replace(before, placements=placements)
        shards.reshard(out, after)
        for chip in [] if current_device.dry else mesh.chips(after.axes):
            group = [shards.on_chip(source, mesh, peer).stored() for peer in mesh.chips(self.axes, chip)]
            values = self._received(group, mesh.position(chip, self.axes))
            rounded = out.dtype is BFLOAT16 and out.spec.storage != np.float64
            shards.on_chip(out, mesh, chip).stored()[...] = values.astype(NUMPY_BFLOAT16) if rounded else values

    def _received(self, group: list[Array], position: int) -> Array:
        if self.join is not None:
            return np.concatenate(group, self.join)
        if self.cut is not None:
            group = [np.split(shard, self.chips, self.cut)[position] for shard in group]
        if self.method is None:
            return group[position]
        wide = np.float32 if group[0].dtype == NUMPY_BFLOAT16 else group[0].dtype
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np.stack(group).astype(wide), self.method)(axis=0))


@planner
def _plan(name: str, x: Spec, job: CollectiveJob) -> Plan:
    shape = list(x.shape)
    if job.cut is not None:
        if shape[job.cut] % job.chips:
            raise ValueError(
                f"{name}: size {shape[job.cut]} in dim {job.cut} of shape {x.shape} does not divide over "
                f"{job.chips} chips; make it a multiple of {job.chips}"
            )
        shape[job.cut] //= job.chips
    if job.join is not None:
        shape[job.join] *= job.chips
    out = make_spec(tuple(shape), x.dtype, x.layout, x.place)
    return Plan(name, job, (x,), (out,), out.shape)


def _exchange_on_card(out: Tensor, name: str, x: Tensor, job: CollectiveJob) -> None:
    on_card.run(name, [x], [out], work=Collective(job.chips, job.laps))


@on_card.declared_by(_exchange_on_card)
def _exchange(name: str, x: Tensor, job: CollectiveJob) -> Tensor:
    return launch(_plan(name, x.spec, job), (x,))[0]


def axes_of(cluster_axis: Axes) -> tuple[int, ...]:
    """The axes of the open mesh that `cluster_axis` means, less any with a single chip."""
    several = cluster_axis if isinstance(cluster_axis, list | tuple) else [cluster_axis]
    return (
        tuple(sorted({axis for each in several for axis in current_device.mesh.axes(each)}))
        if current_device.mesh
        else ()
    )


def _collective(name: str, tensor: Tensor, cluster_axis: Axes, method: str | None, **dims: int) -> Tensor:
    dims = {role: normalize_dim(name, dim, len(tensor.shape)) for role, dim in dims.items()}
    axes = axes_of(cluster_axis)
    if current_device.mesh is None or not axes:
        return tensor
    x = typecast(tensor, BFLOAT16) if tensor.dtype in BLOCK_FLOATS else tensor
    return typecast(_exchange(name, x, CollectiveJob(current_device.mesh, axes, method, **dims)), tensor.dtype)


def all_reduce(tensor: Tensor, cluster_axis: Axes = None, method: str = "sum") -> Tensor:
    """Every chip gets the sum, mean or max of the shards, worked in float32 and rounded once."""
    return _collective("all_reduce", tensor, cluster_axis, method)


def reduce_scatter(tensor: Tensor, dim: int, cluster_axis: Axes = None, method: str = "sum") -> Tensor:
    """Each chip gets its part, along `dim`, of the sum or the mean of the shards."""
    return _collective("reduce_scatter", tensor, cluster_axis, method, cut=dim)


def all_gather(tensor: Tensor, dim: int, cluster_axis: Axes = None) -> Tensor:
    """Every chip gets the shards, joined along `dim`."""
    return _collective("all_gather", tensor, cluster_axis, None, join=dim)


def scatter(tensor: Tensor, dim: int, cluster_axis: Axes = None) -> Tensor:
    """Each chip keeps its part, along `dim`, of what it already has."""
    return _collective("scatter", tensor, cluster_axis, None, cut=dim)


def total_over_shards(partial: Tensor, like: Tensor, method: str = "sum") -> Tensor:
    """Turn a figure about each chip's shard of `like`, such as its sum of squares, into one about all of it."""
    sharding = shards.sharding_of(like)
    return all_reduce(partial, sharding.axes, method) if sharding else partial


def _check_ids(ids: Array, op: str, what: str, count: int) -> None:
    check_range(op, what, ids, count)


def _first_id(op: str, what: str, ids: Tensor, run: int, cluster_axis: Axis) -> PerChip:
    """Where each chip's run begins, once `ids` are known to be within the whole vocabulary."""
    if ids.dtype.is_floating_point:
        raise TypeError(f"{op}: a {what} is {ids.dtype.name}; give integers")
    axes = axes_of(cluster_axis)
    run_on_host(_check_ids, (ids, op, what, run * (current_device.mesh.count(axes) if current_device.mesh else 1)))
    return PerChip(axes, lambda position: position * run)


@Kernel
def _own_ids(ids: Block, first: Block, run: Block) -> tuple[Block, Block]:
    local = ids.astype(np.int32) - first
    own = (local >= 0) & (local < run)
    return np.where(own, local, 0), own


def own_ids(ids: Tensor, run: int, cluster_axis: Axis, dtype: DataType) -> tuple[Tensor, Tensor]:
    """Ids into each chip's own rows, and in `dtype` a one where the row really is that chip's."""
    first = _first_id("embedding", "token id", ids, run, cluster_axis)
    local, own = _own_ids.several(ids, first, run, dtype=(INT32, dtype))
    return local, own


def _is_target(target: Block, column: Block, first: Block) -> Block:
    return column + first == target.astype(np.int32)


@Kernel
def vocab_parallel_sums(logits: Block, highest: Block, target: Block, column: Block, first: Block) -> Block:
    shifted = logits - highest
    chosen = np.where(_is_target(target, column, first), shifted, 0)
    return np.exp(shifted).sum(axis=-1, keepdims=True), chosen.sum(axis=-1, keepdims=True)


@Kernel
def _vocab_parallel_loss(highest: Block, total: Block, chosen: Block) -> Block:
    return np.log(total) - chosen, highest + np.log(total)


@Kernel
def _vocab_parallel_loss_backward(
    grad: Block, logits: Block, log_sum: Block, target: Block, column: Block, first: Block
) -> Block:
    return (np.exp(logits - log_sum) - _is_target(target, column, first)) * grad


class VocabParallelCrossEntropy:
    """Each row's loss, for `logits` [..., V / chips] and `targets` [..., 1]. Only a column a row crosses the links."""

    def __init__(self, logits: Tensor, targets: Tensor, cluster_axis: Axis) -> None:
        first = _first_id("cross_entropy", "class target", targets, logits.shape[-1], cluster_axis)
        self._logits, self._where = logits, (targets, COLUMN, first)
        highest = all_reduce(reductions.reduce("max", "max", logits, -1, True, FLOAT32), cluster_axis, "max")
        self.constants = highest, *self._where  # the operands after the logits
        parts = vocab_parallel_sums.several(logits, *self.constants, dtype=FLOAT32)
        total, chosen = (all_reduce(each, cluster_axis) for each in parts)
        self.losses, self._log_sums = _vocab_parallel_loss.several(highest, total, chosen)

    def backward(self, grad: Tensor) -> Tensor:
        return _vocab_parallel_loss_backward(grad, self._logits, self._log_sums, *self._where, dtype=self._logits.dtype)
