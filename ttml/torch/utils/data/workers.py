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


def _work(info: WorkerInfo, source: Any, initialize: Callable[[int], object] | None, keys: Any, results: Any) -> None:
    """Answer each key with a batch. An iterated data set needs no key, and ends."""
    try:
        _start(info)
        if initialize is not None:
            initialize(info.id)
        stream = None
        while True:
            if (key := pickle.loads(keys.get())) is not None:
                results.send(("batch", source[key]))
                continue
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


def in_parallel(loader: Any, source: Any, keys: Iterator[Any] | None, seed: int) -> Iterator[Any]:
    context = loader.multiprocessing_context
    context = multiprocessing.get_context(context) if isinstance(context, str | None) else context
    remaining = itertools.repeat(None) if keys is None else keys
    workers: list[_Worker] = []
    asked: deque[_Worker] = deque()
    owner = os.getpid()

    def ask(worker: _Worker) -> None:
        for key in itertools.islice(remaining, 1):
            worker.keys.put(pickle.dumps(key))  # here, as the queue's own thread must not read a tensor
            asked.append(worker)

    try:
        for number in range(loader.num_workers):
            info = WorkerInfo(number, loader.num_workers, seed + number, loader.dataset)
            workers.append(_Worker(context, info, source, loader.worker_init_fn))
        for worker in workers * loader.prefetch_factor:
            ask(worker)
        while asked:
            worker = asked.popleft()
            kind, batch = worker.answer(loader.timeout)
            if kind == "batch":
                ask(worker)
                yield batch
    finally:
        for worker in workers if os.getpid() == owner else ():  # a later fork may collect this generator too
            worker.stop()
