"""The processes of a job, on mpi4py. Without a launcher there is one rank, and no MPI."""

import atexit
import functools
import os
import sys
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any

from ttml.device import settings

# How launchers give the number of processes: Open MPI, MPICH's family, MVAPICH, and last Slurm, since an `mpiexec`
# inside a Slurm job inherits its variables.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")  # of those that give no size
SEPARATE_JOBS = "if the processes are separate jobs, set TTML_MPI=0"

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


def _launched_ranks() -> int | None:
    """How many processes a launcher started, or None if it does not say."""
    environment = os.environ
    if environment.get("TTML_MPI") == "0":
        return 1
    sizes = [int(environment[name]) for name in SIZE_VARIABLES if environment.get(name)]
    if "RANK" in environment and int(environment.get("WORLD_SIZE") or 1) > 1:  # torchrun and its kind
        return int(environment["WORLD_SIZE"])
    return sizes[0] if sizes else None if any(name in environment for name in RANK_VARIABLES) else 1


@functools.cache
def communicator() -> Any:
    """Join the job that a launcher started, or refuse. Without a launcher it gives None."""
    launched = _launched_ranks()
    if launched == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"started as one of {launched or 'several'} MPI ranks, but mpi4py does not load ({error}): "
            f"install the [mpi] extra, or run without the launcher; {SEPARATE_JOBS}"
        ) from None
    joined = MPI.COMM_WORLD.Dup()  # apart from the script's own messages
    rank = max(int(os.environ.get(name) or 0) for name in RANK_VARIABLES)
    if joined.size != launched if launched else joined.size <= rank:
        raise ImportError(
            f"the launcher started {launched or 'several'} ranks, but mpi4py sees {joined.size}: use the mpiexec "
            f"of the MPI library that mpi4py loads, or the `srun --mpi` that it supports; {SEPARATE_JOBS}"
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
    settings.limit_threads(max(len(cores) // sharers, 1))
