"""The progress bar that training and checkpoints show."""

import os
import threading

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """Has a lock of its own. tqdm's is shared with forked processes, so one that is killed can hang the others."""

    monitor_interval = 0  # no thread beside ours


def _renew_lock() -> None:
    Bar.set_lock(threading.RLock())


_renew_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
