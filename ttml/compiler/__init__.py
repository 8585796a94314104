"""`ttml.compile`: capture a function's launches, and replay them without its Python."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from ttml.compiler.function import Compiled
from ttml.modules.module_base import AbstractModuleBase

__all__ = ["Compiled", "compile"]

Function = TypeVar("Function", bound=Callable[..., Any])


def _forward(module: AbstractModuleBase, /, *args: Any, **keywords: Any) -> Any:
    return module.forward(*args, **keywords)


def compile(function: Function) -> Function:
    """A function that gives the same results, and after a few calls gives them without running its Python.

    It may be a forward pass or a whole training step. A module is compiled in place, and returned. A call that cannot
    be replayed safely, such as one that reads a tensor's values or prints, runs as it is.
    """
    if isinstance(function, AbstractModuleBase):
        vars(function)["compiled_forward"] = function.compiled_forward or Compiled(_forward)
        return function
    if not callable(function):
        raise TypeError(f"compile: got a {type(function).__name__}; give a function or a module")
    return cast(Function, function if isinstance(function, Compiled) else Compiled(function))
