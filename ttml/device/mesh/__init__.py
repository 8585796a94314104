"""A grid of simulated chips that all run the same programs."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, Array, DataType
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, MetaBuffer
from ttml.device.tensor.layout import TILE, Layout

MAX_CHIPS = 4096

Chip = tuple[int, ...]
"""A chip's position along each axis."""

Axis = int | str | None
"""A mesh axis by number or name. None is all of them."""


@dataclass(frozen=True, init=False)
class Mesh:
    """Axes are usually named `dp` (data parallel) and `tp` (tensor parallel), which is the default for two."""

    shape: tuple[int, ...]
    axis_names: tuple[str, ...]

    def __init__(self, shape: Sequence[int], axis_names: Sequence[str] | None = None) -> None:
        is_listed = isinstance(shape, Sized) and len(shape)
        if not is_listed or not all(isinstance(size, numbers.Integral) and size > 0 for size in shape):
            raise ValueError(f"Mesh: shape {shape} must be whole numbers of 1 or more, such as (2, 4)")
        given = ("dp", "tp")[: len(shape)] if axis_names is None else axis_names
        names = (given,) if isinstance(given, str) else tuple(given)
        if math.prod(shape) > MAX_CHIPS:
            raise ValueError(f"Mesh: shape {shape} has {math.prod(shape)} chips; the limit is {MAX_CHIPS}")
        if not len(shape) == len(names) == len(set(names)):
            raise ValueError(f"Mesh: shape {shape} needs {len(shape)} different axis names, not {names}")
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        object.__setattr__(self, "axis_names", names)

    def num_devices(self) -> int:
        return math.prod(self.shape)

    def has_axis(self, name: str) -> bool:
        return name in self.axis_names

    def axis_index(self, name: str) -> int:
        if name not in self.axis_names:
            raise RuntimeError(f"the mesh has no axis {name!r}; its axes are {self.axis_names}")
        return self.axis_names.index(name)

    def axis_size(self, name: str) -> int:
        return self.shape[self.axis_index(name)]

    def axis_mapper(self, name: Axis, tdim: int, sections: int = 1) -> Sharding:
        """Split tensor dimension `tdim` along one axis of the mesh, and replicate along the others."""
        axes = self.axes(name)
        return Sharding(self, tuple(Shard(tdim, sections) if a in axes else REPLICATE for a in range(len(self.shape))))

    def axis_mapper_config(self, name: str, tdim: int) -> MeshMapperConfig:
        """The placements of `axis_mapper`, for `ttnn.create_mesh_mapper`."""
        chosen = self.axis_index(name)
        return MeshMapperConfig([Shard(tdim) if axis == chosen else REPLICATE for axis in range(len(self.shape))])

    def axes(self, axis: Axis) -> tuple[int, ...]:
        """The numbers of the axes that `axis` means, less any that have a single chip."""
        if isinstance(axis, str):
            axis = self.axis_index(axis)
        if axis is not None and axis not in range(len(self.shape)):
            raise ValueError(f"cluster_axis {axis} is not an axis of a mesh of shape {self.shape}")
        return tuple(number for number, size in enumerate(self.shape) if size > 1 and axis in (None, number))

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def chips(self, axes: Sequence[int], through: Chip | None = None) -> list[Chip]:
        """The chips that differ from `through`, or from the first, only along `axes`, in row-major order."""
        fixed = through or (0,) * len(self.shape)
        spans = (range(size) if axis in axes else [fixed[axis]] for axis, size in enumerate(self.shape))
        return list(itertools.product(*spans))

    def position(self, chip: Chip, axes: Sequence[int]) -> int:
        """Where `chip` comes among `chips(axes, chip)`."""
        place = 0
        for axis in axes:
            place = place * self.shape[axis] + chip[axis]
        return place


@dataclass(frozen=True)
class Shard:
    """Along a mesh axis, chips hold equal parts of `dim`; with None they differ in some other way.

    A fused dimension, such as keys followed by values, has several `sections`, and a chip holds a part of each.
    """

    dim: int | None
    sections: int = 1


@dataclass(frozen=True)
class Replicate:
    """Along a mesh axis, chips hold the same values. It is false, where a `Shard` is true."""

    def __bool__(self) -> Literal[False]:
        return False


REPLICATE = Replicate()
Placement = Shard | Replicate


class MeshMapperConfig:
    """A placement for each mesh axis, or the tensor dimensions to split over the mesh's rows and columns."""

    def __init__(
        self,
        placements: Sequence[Placement] | None = None,
        mesh_shape_override: Sequence[int] | None = None,
        *,
        row_dim: int | None = None,
        col_dim: int | None = None,
    ) -> None:
        by_dims = [REPLICATE if dim is None else Shard(dim) for dim in (row_dim, col_dim)]
        self.placements = list(by_dims if placements is None else placements)
        self.mesh_shape_override = mesh_shape_override


@dataclass(frozen=True)
class Sharding:
    """How a whole tensor lies on a mesh. It is both the mapper that splits it and the composer that joins it."""

    mesh: Mesh
    placements: tuple[Placement, ...]  # for each mesh axis

    @staticmethod
    def differing(mesh: Mesh, axes: Iterable[int] = ()) -> Sharding:
        chosen = set(axes)
        return Sharding(mesh, tuple(Shard(None) if axis in chosen else REPLICATE for axis in range(len(mesh.shape))))

    @staticmethod
    def from_tensor(tensor: Any) -> Sharding:
        """How a raw or an autograd tensor lies on its mesh."""
        return sharding_of(getattr(tensor, "value", tensor)) or Sharding.differing(current_device.mesh or Mesh((1, 1)))

    @property
    def axes(self) -> tuple[int, ...]:
        """The mesh axes along which chips hold different values."""
        return tuple(axis for axis, placement in enumerate(self.placements) if placement)

    @property
    def is_fully_replicated(self) -> bool:
        return not self.axes

    @property
    def dist_shape(self) -> list[int]:
        return list(self.mesh.shape)

    def config(self) -> MeshMapperConfig:
        return MeshMapperConfig(self.placements)

    def placed(self, axis: int, placement: Placement) -> Sharding:
        """The same, but for one mesh axis."""
        return Sharding(self.mesh, (*self.placements[:axis], placement, *self.placements[axis + 1 :]))

    def derive_mapper(self) -> Sharding | None:
        """A mapper that splits an array in this way, or None on a single chip."""
        return self if self.mesh.num_devices() > 1 else None

    def gather(self, tensor: Any) -> Array:
        """All of a raw or an autograd tensor that lies in this way, with bfloat16 left as it is."""
        raw = getattr(tensor, "value", tensor)
        whole = self.compose(raw)
        return whole.astype(NUMPY_BFLOAT16) if raw.dtype is DataType.BFLOAT16 else whole

    def distribute(self, whole: Array, dtype: DataType | None = None, layout: Layout = TILE) -> Tensor:
        """A tensor whose shards are cut from `whole`."""
        whole, device = np.asarray(whole), current_device
        if not self.axes:
            return Tensor._from_numpy(whole, dtype, layout)
        if self.mesh != device.mesh:
            raise RuntimeError(f"this mapper is for {self.mesh}, but {device.mesh or 'no mesh'} is open")
        arrays = [whole[tuple(map(slice, self.shard_shape(whole.shape)))]] if device.dry else self.split(whole)
        return self.assemble(arrays, dtype, layout)

    def assemble(self, shards: Sequence[Array], dtype: DataType | None = None, layout: Layout = TILE) -> Tensor:
        """A tensor from an array for each of `mesh.chips(axes)`. The card counts the memory of one."""
        first = Tensor._from_numpy(shards[0], dtype, layout)
        if self.axes:
            others = [current_device.on_host(Tensor._from_numpy, each, dtype, layout) for each in shards[1:]]
            buffer = cast(MeshBuffer, first.buffer)
            buffer.shards += [cast(MeshBuffer, each.buffer).shards[0] for each in others]
            buffer.sharding = self
        return first

    def compose(self, tensor: Tensor) -> Array:
        """The array that is joined from the shards. Along an axis that is replicated, the first chip is read."""
        actual = sharding_of(tensor)
        if actual and actual.mesh.shape != self.mesh.shape:
            raise ValueError(f"a composer for {self.mesh} cannot read a tensor that is sharded over {actual.mesh}")
        return self.join([on_chip(tensor, self.mesh, chip).to_numpy() for chip in self.mesh.chips(self.axes)])

    def _cuts(self, shape: Sequence[int]) -> list[tuple[int, int, int]]:
        """For each of `axes`: the tensor dimension, its sections, and the chips that share it."""
        cuts = []
        for name, chips, shard in zip(self.mesh.axis_names, self.mesh.shape, self.placements, strict=True):
            if not shard:
                continue
            if shard.dim is None:
                raise ValueError(
                    f"the chips along mesh axis {name!r} hold values that are not the parts of one tensor; "
                    "if these are replicas of a weight, call sync_gradients before each optimizer step"
                )
            if not -len(shape) <= shard.dim < len(shape):
                raise ValueError(f"cannot shard dim {shard.dim} of a tensor of shape {tuple(shape)}")
            cuts.append((shard.dim % len(shape), shard.sections, chips))
        return cuts

    def whole_shape(self, shard_shape: Sequence[int]) -> tuple[int, ...]:
        shape = list(shard_shape)
        for dim, _, chips in self._cuts(shape):
            shape[dim] *= chips
        return tuple(shape)

    def shard_shape(self, whole_shape: Sequence[int]) -> tuple[int, ...]:
        shape = list(whole_shape)
        for axis, (dim, sections, chips) in zip(self.axes, self._cuts(shape), strict=True):
            if shape[dim] % (sections * chips):
                raise ValueError(
                    f"size {shape[dim]} in dim {dim} of shape {tuple(whole_shape)} does not divide over the {chips} "
                    f"chips of mesh axis {self.mesh.axis_names[axis]!r}; make it a multiple of {sections * chips}"
                )
            shape[dim] //= chips
        return tuple(shape)

    def split(self, whole: Array) -> list[Array]:
        """A shard for each of `mesh.chips(axes)`."""
        self.shard_shape(whole.shape)
        shards = [whole]
        for dim, sections, chips in self._cuts(whole.shape):
            parted = [np.split(shard, sections * chips, dim) for shard in shards]
            shards = [np.concatenate(parts[chip::chips], dim) for parts in parted for chip in range(chips)]
        return shards

    def join(self, shards: Sequence[Array]) -> Array:
        """The inverse of `split`."""
        for dim, sections, chips in reversed(self._cuts(shards[0].shape)):
            parted = [np.split(shard, sections, dim) for shard in shards]
            groups = (zip(*parted[first : first + chips], strict=True) for first in range(0, len(parted), chips))
            shards = [np.concatenate([part for section in group for part in section], dim) for group in groups]
        return shards[0]


class PerChip(int):
    """A kernel's integer operand that differs along `axes`: `value` takes a chip's position among those."""

    axes: tuple[int, ...]
    value: Callable[[int], int]

    def __new__(cls, axes: Iterable[int], value: Callable[[int], int]) -> PerChip:
        number = super().__new__(cls, value(0))
        number.axes, number.value = tuple(axes), value
        return number


class MeshBuffer(Buffer):
    """The same allocation on every chip. `shards` has a buffer for each chip along the axes where they differ."""

    __slots__ = ("sharding", "shards")

    def __init__(self, shards: list[Buffer], sharding: Sharding) -> None:
        self._without_memory(shards[0].spec)
        self.block = shards[0].block
        self.shards = shards
        self.sharding = sharding

    def alias(self) -> Buffer:
        alias = MeshBuffer(self.shards, self.sharding)
        alias.unrounded = self.unrounded
        return alias

    def without_values(self) -> Buffer:
        return MeshBuffer([MetaBuffer(self.spec)], self.sharding)

    def on(self, chip: Chip) -> Buffer:
        if len(self.shards) == 1:
            return self.shards[0]
        return self.shards[self.sharding.mesh.position(chip, self.sharding.axes)]

    def reshard(self, sharding: Sharding) -> None:
        """Let the chips differ as `sharding` says, each keeping what has been written to it."""
        if sharding.axes != self.sharding.axes and not current_device.dry:
            sources = [self.on(chip) for chip in sharding.mesh.chips(sharding.axes)]
            self.shards = [sources[0], *map(_duplicate, sources[1:])]
        self.sharding = sharding

    def _only(self) -> Buffer:
        if len(self.shards) > 1:
            names = [self.sharding.mesh.axis_names[axis] for axis in self.sharding.axes]
            raise RuntimeError(
                f"this tensor of shape {self.spec.shape} differs between the chips along mesh axes {names}. Compute "
                "with it while that mesh is open, and read it with a composer, as in "
                "to_numpy(composer=ttml.mesh().axis_mapper(None, 0))"
            )
        return self.shards[0]

    memory: Any = property(lambda self: self._only().memory)
    address: Any = property(lambda self: self._only().address)


def _duplicate(source: Buffer) -> Buffer:
    copy = Buffer(source.spec)
    size = source.spec.block_bytes  # either block may be larger
    copy.memory[:size] = source.memory[:size]
    return copy


def sharding_of(tensor: Tensor) -> Sharding | None:
    """How the chips' shards make up a whole, or None if they are all alike."""
    buffer = tensor.buffer
    return buffer.sharding if isinstance(buffer, MeshBuffer) and buffer.sharding.axes else None


def on_chip(operand: Any, mesh: Mesh, chip: Chip) -> Any:
    """What one chip sees of an operand."""
    if type(operand) is Tensor and isinstance(operand.buffer, MeshBuffer):
        return Tensor(operand.spec, operand.buffer.on(chip), operand.offset)
    return operand.value(mesh.position(chip, operand.axes)) if type(operand) is PerChip else operand
