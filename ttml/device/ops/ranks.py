"""The processes of a job, on mpi4py. Without a launcher there is one rank, and no MPI."""

import atexit
import functools
import os
import sys
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any

from ttml.device.runtime import settings

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # set by Open MPI's launcher, and by MPICH's family

_sending: list[Any] = []  # requests
_arrived: defaultdict[Hashable, deque[Any]] = defaultdict(deque)  # messages that came before they were asked for
_left: set[int] = set()  # ranks that have exited


class DistributedContext:
    """Some of the job's ranks, numbered from 0. A send does not wait, and a wait for a rank that has exited raises."""

    def __init__(self, members: Iterable[int] | None = None) -> None:
        self._job = communicator()
        self._own: int = self._job.rank if self._job else 0
        self._members = tuple(range(self._job.size if self._job else 1) if members is None else members)

    def rank(self) -> int:
        if self._own not in self._members:
            raise RuntimeError(f"rank {self._own} is not in the context of ranks {list(self._members)}")
        return self._members.index(self._own)

    def size(self) -> int:
        return len(self._members)

    def create_sub_context(self, ranks: Iterable[int]) -> "DistributedContext":
        return DistributedContext(map(self._in_job, ranks))

    def _in_job(self, rank: int) -> int:
        if rank not in range(self.size()):
            raise ValueError(f"there is no rank {rank} among {self.size()}; start more with `mpiexec -n`")
        return self._members[rank]

    def post(self, message: Any, rank: int, tag: Hashable) -> None:
        """Start sending any Python object."""
        if (target := self._in_job(rank)) == self._own:
            _arrived[target, self._members, tag].append(message)
        else:
            _sending[:] = [request for request in _sending if not request.Test()]
            _sending.append(self._job.isend((self._members, tag, message), target))

    def take(self, rank: int, tag: Hashable) -> Any:
        """The next object that `rank` has posted with `tag`."""
        source = self._in_job(rank)
        while not (waiting := _arrived[source, self._members, tag]):
            if source == self._own:
                raise RuntimeError(f"rank {rank} would wait for ever for a message from itself")
            if source in _left or (received := self._job.recv(source=source)) is None:  # which `_leave` sends
                _left.add(source)
                abort_at_exit()
                raise ConnectionError(f"rank {source} exited while rank {self._own} was waiting for it")
            _arrived[source, *received[:2]].append(received[2])
        return waiting.popleft()

    def send(self, data: bytes, dest: int, tag: int = 0) -> None:
        self.post(bytes(data), dest, tag)

    def recv(self, nbytes: int, source: int, tag: int = 0) -> bytes:
        data: bytes = self.take(source, tag)
        if len(data) > nbytes:
            raise ValueError(f"recv: rank {source} sent {len(data)} bytes, more than the {nbytes} asked for")
        return data

    def barrier(self) -> None:
        for rank in range(self.size()):
            self.post(None, rank, "barrier")
        for rank in range(self.size()):
            self.take(rank, "barrier")


def _launched_ranks() -> int:
    """The first variable that is set decides, since an `mpiexec` inside a Slurm job inherits Slurm's."""
    # PMIx has no variable for the size, and Slurm's alone would also count tasks that are not MPI's.
    slurm = ("SLURM_STEP_NUM_TASKS",) if "PMIX_RANK" in os.environ else ()
    return next((int(os.environ[name]) for name in (*SIZE_VARIABLES, *slurm) if name in os.environ), 1)


@functools.cache
def communicator() -> Any:
    """Join the job that `mpiexec` or `srun` started. Call it before the first op, which fixes the thread count.

    Without a launcher it gives None.
    """
    launched = _launched_ranks()
    if launched == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"started as one of {launched} MPI ranks, but mpi4py does not load ({error}): "
            "install the [mpi] extra, or run without the launcher"
        ) from None
    joined = MPI.COMM_WORLD.Dup()  # apart from the script's own messages
    if joined.size != launched:
        raise ImportError(
            f"the launcher started {launched} ranks, but mpi4py sees {joined.size}: "
            "use the mpiexec of the MPI library that mpi4py loads, or the `srun --mpi` that it supports"
        )
    _share_cores(joined.Split_type(MPI.COMM_TYPE_SHARED))
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        report(*error)
        abort_at_exit()

    sys.excepthook = report_and_abort
    atexit.register(_leave, joined)
    return joined


def _leave(joined: Any) -> None:
    """Meet the others once more, so that any which still has work learns that it would wait for ever."""
    from mpi4py import MPI

    if MPI.Is_finalized():
        return
    _sending.extend(joined.isend(None, rank) for rank in range(joined.size))
    joined.allgather(None)
    for rank in set(range(joined.size)) - _left:  # a send is over only once it has been received
        while joined.recv(source=rank) is not None:
            pass
    MPI.Request.waitall(_sending)


def abort_at_exit() -> None:
    from mpi4py.run import set_abort_status

    atexit.unregister(_leave)
    set_abort_status(1)


def _share_cores(host: Any) -> None:
    """Divide the cores among the ranks that may run on them, unless `TTML_NUM_THREADS` has chosen."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    sharers = sum(bool(cores & others) for others in host.allgather(cores))
    os.environ.setdefault("TTML_NUM_THREADS", str(max(len(cores) // sharers, 1)))
    settings.thread_count.cache_clear()
