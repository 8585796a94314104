"""Data parallelism across processes and machines, on mpi4py. Without a launcher there is one rank, and no MPI."""

import atexit
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ttml.autograd import AutoContext, Tensor
from ttml.device.mesh import Mesh
from ttml.device.ops import sharding
from ttml.device.runtime import modes, settings

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # set by Open MPI's launcher, and by MPICH's family
BUCKET_ELEMENTS = 1 << 22

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    """The ranks of this job. Every rank must make the same calls in the same order.

    Each exchange begins with `gather`, which notices a rank that has exited.
    """

    rank: int = 0
    size: int = 1
    communicator: Any = None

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
        if None in answers:  # which is what `_leave` sends
            _abort_at_exit()
            raise ConnectionError(
                f"rank {answers.index(None)} exited while rank {self.rank} was waiting for it; "
                "every rank must make the same calls, and stop at the same step"
            )
        return [each for (each,) in answers]

    def check_batch_size(self, rows: int, mesh: Mesh | None = None) -> None:
        """Refuse a global batch that does not divide over the ranks and the replicas of `mesh`, or of the open one."""
        mesh = mesh or modes.mesh
        replicas = mesh.axis_size("dp") if mesh and mesh.has_axis("dp") else 1
        if rows % (parts := self.size * replicas):
            counts = {"MPI ranks": self.size, "data-parallel chips": replicas}
            sharers = " of ".join(f"{count} {name}" for name, count in counts.items() if count > 1)
            raise ValueError(f"batch_size {rows} does not divide over {sharers}: make it a multiple of {parts}")

    def copy_from_first(self, parameters: Mapping[str, Tensor]) -> None:
        """Give every rank rank 0's weights, and the state of its generator."""
        if self.size == 1:
            return
        context = AutoContext.get_instance()
        shapes = {name: sharding.whole_shape(tensor.value) for name, tensor in parameters.items()}
        first_shapes, state = self.from_first((shapes, context.get_generator_state()))
        for name in sorted(shapes.keys() | first_shapes.keys()):
            if shapes.get(name) != first_shapes.get(name):
                _abort_at_exit()
                raise ValueError(
                    f"{name} has shape {shapes.get(name)} on rank {self.rank} but {first_shapes.get(name)} on rank 0; "
                    "build the same model, from the same data, on every rank"
                )
        context.set_generator_state(state)
        for _, tensor in sorted(parameters.items()):
            values = sharding.to_whole(tensor.value)
            self.communicator.Bcast(values)
            tensor.set_value(sharding.from_whole(values, tensor.value))

    def average_gradients(self, parameters: Mapping[str, Tensor]) -> None:
        """Replace each gradient by its mean over the ranks, summed in float32. A missing one counts as zeros."""
        if self.size == 1:
            return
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
        from mpi4py import MPI

        shapes = [sharding.whole_shape(tensor.value) for tensor in bucket]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        flat = np.zeros(ends[-1], np.float32)
        parts = [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
        for tensor, part in zip(bucket, parts, strict=True):
            if tensor.raw_grad is not None:
                np.multiply(sharding.to_whole(tensor.raw_grad, tensor.value), 1 / self.size, out=part)
        self.communicator.Allreduce(MPI.IN_PLACE, flat)
        for tensor, part in zip(bucket, parts, strict=True):
            tensor.raw_grad = sharding.from_whole(part, tensor.value)

    @contextmanager
    def own_dropout(self) -> Iterator[None]:
        """Draw seeds that differ between ranks. Outside the block the ranks agree, so rank 0 can save for all."""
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
                _abort_at_exit()
            raise


def _launched_ranks() -> int:
    """The first variable that is set decides, since an `mpiexec` inside a Slurm job inherits Slurm's."""
    # PMIx has no variable for the size, and Slurm's alone would also count tasks that are not MPI's.
    slurm = ("SLURM_STEP_NUM_TASKS",) if "PMIX_RANK" in os.environ else ()
    return next((int(os.environ[name]) for name in (*SIZE_VARIABLES, *slurm) if name in os.environ), 1)


@functools.cache
def world() -> World:
    """Join the job that `mpiexec` or `srun` started. Call it before the first op, which fixes the thread count."""
    launched = _launched_ranks()
    if launched == 1:
        return World()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"started as one of {launched} MPI ranks, but mpi4py does not load ({error}): "
            "install the [mpi] extra, or run without the launcher"
        ) from None
    communicator = MPI.COMM_WORLD.Dup()  # apart from the script's own messages
    if communicator.size != launched:
        raise ImportError(
            f"the launcher started {launched} ranks, but mpi4py sees {communicator.size}: "
            "use the mpiexec of the MPI library that mpi4py loads, or the `srun --mpi` that it supports"
        )
    _share_cores(communicator.Split_type(MPI.COMM_TYPE_SHARED))
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        report(*error)
        _abort_at_exit()

    sys.excepthook = report_and_abort
    atexit.register(_leave, communicator)
    return World(communicator.rank, communicator.size, communicator)


def _leave(communicator: Any) -> None:
    """Meet the others once more, so that any which still has work learns that it would wait for ever."""
    from mpi4py import MPI

    if not MPI.Is_finalized():
        communicator.allgather(None)


def _abort_at_exit() -> None:
    from mpi4py.run import set_abort_status

    atexit.unregister(_leave)
    set_abort_status(1)


def _share_cores(host: Any) -> None:
    """Divide the cores among the ranks that may run on them, unless `TTML_NUM_THREADS` has chosen."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    sharers = sum(bool(cores & others) for others in host.allgather(cores))
    os.environ.setdefault("TTML_NUM_THREADS", str(max(len(cores) // sharers, 1)))
    settings.thread_count.cache_clear()
