"""How jobs run on the host. An engine is a module with the functions of `jobs.Engine`; it knows no op by name."""

import functools
import importlib
from typing import cast

from ttml.device import settings
from ttml.device.kernels.jobs import Engine, Executable, Plan


def current() -> Engine:
    return _imported(settings.current().engine)


@functools.cache
def _imported(name: str) -> Engine:
    return cast(Engine, importlib.import_module(f"{__name__}.{name}"))


def compile_plan(plan: Plan) -> Executable:
    """Under the lock, so that an engine sets up its workers and shared memory only once."""
    with settings.lock:
        plan.run = run = plan.run or plan.job.compile(current())
        return run
