"""A batch on the device, and the base class of loaders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ttml import mpi
from ttml.autograd import Tensor
from ttml.core.distributed import maybe_mesh
from ttml.device import DataType, Layout
from ttml.device.mesh import REPLICATE, Shard, Sharding
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.sharding import distribute
from ttml.models.packing import Packing

IGNORED_LABEL = -100


@dataclass
class Batch:
    input_ids: Tensor  # [B, 1, 1, S]
    labels: Tensor  # [B, S], already shifted: the token that follows each input
    loss_mask: Tensor | None = None  # [B, 1, S, 1], scaled to sum to B x S; None counts every token
    copies: int = 1  # the MPI ranks that hold these same examples, because the batch did not divide
    truncated: int = 0  # the examples that had labels, and lost them all to the length limit
    packing: Packing | None = None  # for the model, in place of a mask; labels are then [1, N], one for each output
    tokens: int | None = None  # the length of its examples, where that is not the number of labels


def upload(rows: Array, dtype: DataType, mapper: Any = None) -> Tensor:
    """Put examples on the device. By default each data-parallel chip takes a part, or all of an uneven batch."""
    mesh = maybe_mesh()
    if mapper is None and mesh and len(rows) % mpi.data_parallel_chips(mesh) == 0:
        is_split = (name in mpi.DATA_AXES and mesh.axis_size(name) > 1 for name in mesh.axis_names)
        mapper = Sharding(mesh, tuple(Shard(0) if each else REPLICATE for each in is_split))
    return Tensor(distribute(rows, mapper, dtype, Layout.TILE if dtype.is_floating_point else Layout.ROW_MAJOR))


def token_batch(inputs: Array, labels: Array, mapper: Any = None) -> Batch:
    """A batch from [B, S] arrays, in which every label counts."""
    return Batch(upload(inputs[:, None, None], DataType.UINT32, mapper), upload(labels, DataType.UINT32, mapper))


class TTMLDataloader(ABC):
    """The base of a loader: a subclass supplies `__iter__`, for one epoch, and `__len__`."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Batch], batch_size: int) -> None:
        if batch_size < 1:
            raise ValueError(f"{type(self).__name__}: batch_size {batch_size} must be 1 or more")
        self.dataset = dataset
        self.collate_fn = collate_fn
        self.batch_size = batch_size

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

    @abstractmethod
    def __len__(self) -> int: ...
