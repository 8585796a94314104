"""A DataLoader's worker processes. They are asked in turn, so batches come in the order that one process gives."""

import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import signal
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import ttml


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which worker this process is, or None in the main one."""
    return _this_worker


def _start(info: WorkerInfo) -> None:
    """Give the worker random numbers of its own, in every library that augments data."""
    global _this_worker
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which then stops its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for seed in random.seed, np.random.seed, ttml.manual_seed:
        seed(info.seed)
    if real_torch := sys.modules.get("torch"):
        real_torch.set_num_threads(1)  # its thread pool does not survive a fork
        real_torch.manual_seed(info.seed)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _NewPass:
    """The key that takes an iterated data set back to its start."""


def _work(info: WorkerInfo, source: Any, initialize: Callable[[int], object] | None, keys: Any, results: Any) -> None:
    """Answer each key with a batch. An iterated data set needs no key, and ends."""
    try:
        _start(info)
        if initialize is not None:
            initialize(info.id)
        stream = None
        while True:
            if isinstance(key := pickle.loads(keys.get()), _NewPass):
                stream = None
            elif key is not None:
                results.send(("batch", source[key]))
            else:
                stream = stream or iter(source)
                results.send(next((("batch", each) for each in stream), ("end", None)))
    except Exception as error:
        error.add_note(f"In DataLoader worker {info.id}:\n{traceback.format_exc()}")
        try:
            results.send(("error", pickle.loads(pickle.dumps(error))))
        except Exception:
            results.send(("error", RuntimeError(error.__notes__[-1])))


class _Worker:
    def __init__(self, context: Any, info: WorkerInfo, source: Any, initialize: Any) -> None:
        self.keys = context.Queue()
        self.results, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(info, source, initialize, self.keys, sender), daemon=True)
        self.process.start()
        sender.close()

    def answer(self, timeout: float) -> tuple[str, Any]:
        if not multiprocessing.connection.wait([self.results], timeout or None):
            raise RuntimeError(f"DataLoader: a worker gave no batch in {timeout} seconds")
        try:
            kind, value = self.results.recv()
        except EOFError:
            self.process.join()
            raise RuntimeError(
                f"DataLoader: a worker stopped with status {self.process.exitcode}; num_workers=0 may show why"
            ) from None
        if kind == "error":
            raise value
        return kind, value

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.results.close()
        self.keys.cancel_join_thread()
        self.keys.close()


def _stop(workers: list[_Worker], owner: int) -> None:
    for worker in workers if os.getpid() == owner else ():  # a later fork may collect the pool too
        worker.stop()


class Pool:
    """A loader's workers. They stop when it goes, or at `stop()`."""

    def __init__(self, loader: Any, source: Any, seed: int) -> None:
        context = loader.multiprocessing_context
        context = multiprocessing.get_context(context) if isinstance(context, str | None) else context
        self._workers: list[_Worker] = []
        self._asked: deque[_Worker] = deque()
        self._timeout, self._prefetch_factor = loader.timeout, loader.prefetch_factor
        self._keys: Iterator[Any] = iter(())  # of the latest pass
        self.stop = weakref.finalize(self, _stop, self._workers, os.getpid())
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, seed + number, loader.dataset)
            self._workers.append(_Worker(context, info, source, loader.worker_init_fn))

    def _ask(self, worker: _Worker) -> None:
        for key in itertools.islice(self._keys, 1):
            worker.keys.put(pickle.dumps(key))  # here, as the queue's own thread must not read a tensor
            self._asked.append(worker)

    def batches(self, keys: Iterator[Any] | None, is_last_pass: bool) -> Iterator[Any]:
        """One pass, which takes the place of any that was left unfinished."""
        try:
            while self._asked:
                self._asked.popleft().answer(self._timeout)
            self._keys = itertools.repeat(None) if keys is None else keys
            for worker in self._workers:
                worker.keys.put(pickle.dumps(_NewPass()))
            for worker in self._workers * self._prefetch_factor:
                self._ask(worker)
            while self._asked:
                worker = self._asked.popleft()
                kind, batch = worker.answer(self._timeout)
                if kind == "batch":
                    self._ask(worker)
                    yield batch
        except (Exception, KeyboardInterrupt):
            is_last_pass = True
            raise
        finally:
            if is_last_pass:
                self.stop()
