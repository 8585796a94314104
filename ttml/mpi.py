"""Data parallelism across processes and machines, on mpi4py. Without a launcher there is one rank, and no MPI."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ttml import seeding
from ttml.autograd import AutoContext, Tensor
from ttml.core.state import by_name
from ttml.device.mesh import Mesh, ranks
from ttml.device.ops import sharding, sockets
from ttml.device.runtime.context import current_device

DATA_AXES = ("dp", "fsdp")
BUCKET_ELEMENTS = 1 << 22

Value = TypeVar("Value")


def data_parallel_chips(mesh: Mesh | None) -> int:
    """The number of parts that `mesh` splits a batch into."""
    return math.prod(mesh.axis_size(name) for name in DATA_AXES if mesh and mesh.has_axis(name))


@dataclass(frozen=True)
class World:
    """The ranks of this job. Every rank must make the same calls in the same order.

    Each exchange begins with `gather`, which notices a rank that has exited.
    """

    rank: int = 0
    size: int = 1
    communicator: Any = None
    own_generators: set[str] = field(default_factory=set)  # those that `copy_from_first` found to differ by rank

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def from_first(self, value: Value) -> Value:
        """Rank 0's `value`, on every rank."""
        return self.gather(value if self.is_first else None)[0]  # type: ignore[return-value]

    def gather(self, value: Value) -> list[Value]:
        """Each rank's `value`, on every rank."""
        if self.size == 1:
            return [value]
        answers = self.communicator.allgather((value,))
        if None in answers:  # which a rank sends as it exits
            ranks.abort_at_exit()
            raise ConnectionError(
                f"rank {answers.index(None)} exited while rank {self.rank} was waiting for it; "
                "every rank must make the same calls, and stop at the same step"
            )
        return [each for (each,) in answers]

    def check_batch_size(self, rows: int, mesh: Mesh | None = None) -> None:
        """Refuse a global batch that does not divide over the ranks and the replicas of `mesh`, or of the open one."""
        replicas = data_parallel_chips(mesh or current_device.mesh)
        if rows % (parts := self.size * replicas):
            counts = {"MPI ranks": self.size, "data-parallel chips": replicas}
            sharers = " of ".join(f"{count} {name}" for name, count in counts.items() if count > 1)
            raise ValueError(f"batch_size {rows} does not divide over {sharers}: make it a multiple of {parts}")

    def copy_from_first(self, parameters: Mapping[str, Tensor]) -> None:
        """Give every rank rank 0's weights. Each keeps its own random generators."""
        if self.size == 1:
            return
        parameters = by_name(parameters)
        shapes = {name: sharding.whole_shape(tensor.value) for name, tensor in parameters.items()}
        first_shapes, states = self.from_first(shapes), self.gather(seeding.get_states())
        self.own_generators.update(name for each in states for name in each if each[name] != states[0][name])
        for name in sorted(shapes.keys() | first_shapes.keys()):
            if shapes.get(name) != first_shapes.get(name):
                ranks.abort_at_exit()
                raise ValueError(
                    f"{name} has shape {shapes.get(name)} on rank {self.rank} but {first_shapes.get(name)} on rank 0; "
                    "build the same model, from the same data, on every rank"
                )
        for _, tensor in sorted(parameters.items()):
            tensor.set_value(sockets.broadcast(tensor.value, self.communicator))

    def average_gradients(self, parameters: Mapping[str, Tensor]) -> None:
        """Replace each gradient by its mean over the ranks, summed in float32. A missing one counts as zeros."""
        if self.size == 1:
            return
        parameters = by_name(parameters)
        anywhere = set().union(*self.gather([name for name, each in parameters.items() if each.raw_grad is not None]))
        bucket: list[Tensor] = []
        elements = 0
        for name in sorted(anywhere):
            bucket.append(parameters[name])
            elements += parameters[name].value.logical_volume()
            if elements >= BUCKET_ELEMENTS:
                self._average(bucket)
                bucket, elements = [], 0
        if bucket:
            self._average(bucket)

    def _average(self, bucket: Sequence[Tensor]) -> None:
        gradients, weights = [each.raw_grad for each in bucket], [each.value for each in bucket]
        means = sockets.all_reduce(gradients, weights, self.communicator, 1 / self.size)
        for tensor, mean in zip(bucket, means, strict=True):
            tensor.raw_grad = mean

    @contextmanager
    def own_dropout(self) -> Iterator[None]:
        """Draw seeds that differ between ranks, even if all were seeded alike."""
        if self.size == 1:
            yield
            return
        context = AutoContext.get_instance()
        own_seed = context.next_seed() + self.rank
        seed, state = context.get_seed(), context.get_generator_state()
        context.set_seed(own_seed)
        try:
            yield
        finally:
            context.set_seed(seed)
            context.set_generator_state(state)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """After an error in the block, this rank's exit ends the whole job instead of waiting for the others."""
        try:
            yield
        except (Exception, KeyboardInterrupt):
            if self.size > 1:
                ranks.abort_at_exit()
            raise


@functools.cache
def world() -> World:
    """Join the job that a launcher started. Call it before the first op, which fixes the thread count."""
    communicator = ranks.communicator()
    return World(communicator.rank, communicator.size, communicator) if communicator else World()


def joined() -> World:
    """The job, if this process has called `world`. It starts nothing."""
    return world() if world.cache_info().currsize else World()
