"""What a namespace says about a name of PyTorch's that it lacks."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn


def lacking(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of the module of that name."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"ttml has no {module.removeprefix('ttml.')}.{name}; docs/pytorch.md lists what it has")

    return refuse


def namespace(path: str, **members: Any) -> Any:
    """An importable module `ttml.torch.PATH`, for a part of PyTorch that is too small here to need a file."""
    module = sys.modules[f"ttml.torch.{path}"] = ModuleType(f"ttml.torch.{path}")
    vars(module).update(members, __path__=[], __getattr__=lacking(module.__name__))
    return module


def unsupported(what: str, instead: str) -> Callable[..., NoReturn]:
    """A function that scripts import whether or not they call it."""

    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"ttml has no torch.{what}; {instead}")

    return refuse


def require_defaults(owner: str, **changed: Any) -> None:
    """Refuse the arguments that would change the result and that ttml lacks. Each is true if the caller set it."""
    for name, is_set in changed.items():
        if is_set:
            raise NotImplementedError(f"{owner}: ttml does not support the argument {name}; leave it out")
