"""Makes `import torch` give `ttml.torch` in a user's own files, while installed libraries keep the real PyTorch.

Both are then in one process, so `sys.modules` cannot decide: the `import` statement itself does, by who runs it.
This file imports only the standard library, since every child process runs it as it starts.
"""

import builtins
import functools
import gc
import importlib
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

STARTUP_PATH = str(Path(__file__).with_name("torch_startup"))

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_BUILT_ON_THE_USERS_TORCH = ("einops.layers.torch", "einops._torch_specific")  # they make layers of the user's model
_OPENERS = {"torchvision": "open_torchvision", "einops": "open_einops"}


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    return not _LIBRARY_FOLDERS.isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _is_users(names: Mapping[str, Any]) -> bool:
    module = str(names.get("__name__"))
    if module in ("__main__", "__mp_main__", *_BUILT_ON_THE_USERS_TORCH):
        return True
    return module.partition(".")[0] not in ("ttml", "torch") and not _is_installed(names.get("__file__") or "")


def install() -> None:
    ordinary = builtins.__import__

    def redirecting(
        name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or (top != "torch" and top not in _OPENERS) or not globals or not _is_users(globals):
            return ordinary(name, globals, locals, fromlist, level)
        if top == "torch":
            return _ttml_torch(name, fromlist or ())
        real = importlib.import_module("ttml.torch._real")
        if top == "torchvision" and top not in sys.modules:
            real.load_torchvision()
        module = ordinary(name, globals, locals, fromlist, level)
        getattr(real, _OPENERS[top])()
        return module

    builtins.__import__ = redirecting


def _ttml_torch(name: str, members: Sequence[str]) -> ModuleType:
    top = importlib.import_module("ttml.torch")
    try:
        module = importlib.import_module(f"ttml.{name}")
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("ttml.torch."):
            raise
        raise ModuleNotFoundError(f"ttml has no {name}; docs/pytorch.md lists what it has", name=error.name) from None
    for member in members:
        if member != "*" and not hasattr(module, member):
            _ttml_torch(f"{name}.{member}", ())
    return module if members else top


@contextmanager
def installed() -> Iterator[None]:
    """`install` for a `with` block. Child processes that start afresh find it through `sitecustomize`."""
    ordinary, path = builtins.__import__, os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP_PATH, path]))
    install()
    # Unlike PyTorch's, a graph here is Python objects. Each collection searches them for cycles, in vain.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young and max(young, 2000), middle, 4 * old)  # 2000 is Python 3.13's own
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
        builtins.__import__ = ordinary
        del os.environ["PYTHONPATH"]
        os.environ.update({} if path is None else {"PYTHONPATH": path})
