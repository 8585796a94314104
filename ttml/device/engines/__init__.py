"""How jobs run on the host. An engine is a module with the functions of `jobs.Engine`; it knows no op by name."""

import importlib
from typing import cast

from ttml.device import settings
from ttml.device.jobs import Engine


def current() -> Engine:
    return cast(Engine, importlib.import_module(f"{__name__}.{settings.current().engine}"))
