"""Makes `import ttnn` give ttml's device, in a program and in the Python processes that it starts."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttml import device
from ttml.device.ttnn.calling import lacking
from ttml.modules import AbstractModuleBase

MODULES = {"ttnn": device} | {
    f"ttnn.{name}": getattr(device, name) for name in ("device", "distributed", "experimental")
}
CHILD_PATH = str(Path(__file__).with_name("child_path"))


class _NoOtherModules:
    """An import finder. Without it, `import ttnn.profiler` would load a second copy of ttml's file of that name."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name.startswith("ttnn."):
            raise ModuleNotFoundError(str(lacking("ttnn", name.removeprefix("ttnn."))), name=name)


def install() -> _NoOtherModules:
    sys.modules.update(MODULES)
    AbstractModuleBase.trains_bare_tensors = True
    sys.meta_path.insert(0, finder := _NoOtherModules())
    return finder


@contextmanager
def installed(settings: dict[str, str]) -> Iterator[None]:
    """`install` for a `with` block. Child processes inherit it, and `settings`, through the environment."""
    inherited = {f"TTML_{name.upper()}": value for name, value in settings.items()}
    inherited["PYTHONPATH"] = os.pathsep.join(filter(None, [CHILD_PATH, os.environ.get("PYTHONPATH")]))
    variables = {name: os.environ[name] for name in inherited if name in os.environ}
    modules = {name: sys.modules[name] for name in MODULES if name in sys.modules}
    path, trained, finder = sys.path[:], AbstractModuleBase.trains_bare_tensors, install()
    os.environ.update(inherited)
    sys.path.insert(0, CHILD_PATH)  # multiprocessing gives its children this path in place of their own
    try:
        yield
    finally:
        sys.path[:], AbstractModuleBase.trains_bare_tensors = path, trained
        sys.meta_path.remove(finder)
        for name in inherited:
            os.environ.pop(name, None)
        for name in MODULES:
            sys.modules.pop(name, None)
        os.environ.update(variables)
        sys.modules.update(modules)


def explain(error: BaseException) -> None:
    """Python words a failed `from ttnn import name` itself, and would blame a module that the user never named."""
    homes = {module.__name__: name for name, module in MODULES.items()}
    if isinstance(error, ImportError) and error.name in homes and str(error).startswith("cannot import name"):
        error.msg = str(lacking(homes[error.name], str(error).split("'")[1]))
