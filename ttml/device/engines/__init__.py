"""How jobs run on the host. An engine is a module with the functions of `jobs.Engine`; it knows no op by name."""

import importlib
import threading
from typing import cast

from ttml.device.kernels.jobs import Engine
from ttml.device.runtime import settings

compiling = threading.RLock()
"""Held while a job is compiled, so that an engine sets up its workers and shared memory only once."""


def current() -> Engine:
    return cast(Engine, importlib.import_module(f"{__name__}.{settings.current().engine}"))
