"""Names for the part of a model that is launching programs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Scope:
    path: str = ""  # such as "NanoGPT/blocks/0/mlp"; empty outside every module
    is_backward: bool = False
    paths: Mapping[int, str] = field(default_factory=dict, repr=False)  # of the enclosing model's parts, by id

    @functools.cached_property
    def backward(self) -> Scope:
        """The scope of the gradients of what ran in this one."""
        return Scope(self.path, True, self.paths)


class _Thread(threading.local):
    current = Scope()  # the backward pass sets it to each node's scope in turn


thread = _Thread()


@contextmanager
def _entered(scope: Scope) -> Iterator[None]:
    before, thread.current = thread.current, scope
    try:
        yield
    finally:
        thread.current = before


def _below(name: str) -> str:
    return f"{thread.current.path}/{name}" if thread.current.path else name


def named(name: str) -> AbstractContextManager[None]:
    """Give a name to the programs launched inside a `with` block."""
    return _entered(Scope(_below(name), thread.current.is_backward, thread.current.paths))


def within(part: object, members: Callable[[], Iterable[tuple[str, object]]]) -> AbstractContextManager[None]:
    """Enter a part of a model. The outermost is named for its class, and its `members` name the rest, with dots."""
    paths = thread.current.paths
    if id(part) not in paths:
        root = _below(type(part).__name__)
        inner = {id(member): f"{root}/{name.replace('.', '/')}" for name, member in members()}
        paths = {**inner, id(part): root, **paths}
    return _entered(Scope(paths[id(part)], thread.current.is_backward, paths))
