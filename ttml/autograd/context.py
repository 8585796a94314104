"""The device and the random generator, which the whole process shares, and each thread's gradient mode."""

from __future__ import annotations

import functools
import inspect
import os
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Any, Self, TypeVar, cast, overload

from ttml.autograd import graph
from ttml.autograd.graph import thread
from ttml.autograd.parallelism import ParallelismMethods
from ttml.device.mesh import handle
from ttml.device.runtime import dry

Function = TypeVar("Function", bound=Callable[..., Any])

_seed_source = ContextVar[Callable[[], int] | None]("seed_source", default=None)


class GradMode(Enum):
    ENABLED = 0
    DISABLED = 1


class TTProfiler:
    """tt-train's handle on Tracy. It stays off, as in a build without Tracy; `ttml.device.profile` measures here."""

    def is_enabled(self) -> bool:
        return False

    get_naive_profiling = is_enabled

    def enable(self) -> None:
        pass

    disable = enable

    def read_results(self, device: Any, noop_identifier: str = "noop_identifier", dump_results: bool = False) -> None:
        pass


@dry.restored
class AutoContext(ParallelismMethods):
    """tt-train's singleton."""

    def __init__(self) -> None:
        self.is_seeded = False
        self._seed_at_random()

    def _seed_at_random(self) -> None:
        """Until a program chooses a seed each process has its own, a forked one too."""
        if not self.is_seeded:
            self._seed = random.SystemRandom().getrandbits(31)
            self._generator = random.Random(self._seed)

    @property
    def recording(self) -> bool:
        """Whether this thread's ops are recorded."""
        return thread.recording

    @staticmethod
    def get_instance() -> AutoContext:
        return context

    def open_device(self, mesh_shape: Sequence[int] | None = None, device_ids: Sequence[int] | None = None) -> None:
        handle.open_device(mesh_shape, device_ids)

    def close_device(self) -> None:
        handle.close_device()

    def get_device(self) -> handle.MeshDevice:
        return handle.get_device()

    def get_profiler(self) -> TTProfiler:
        return TTProfiler()

    def close_profiler(self) -> None:
        pass

    def add_backward_node(self, grad_function: Callable[[], object], links: Sequence[graph.Node]) -> graph.Node | None:
        """A node for `Tensor.set_node`. `grad_function` reads its outputs' `get_grad()` and calls inputs' `add_grad`.

        Nodes run in the reverse of the order in which they were made, so `links` adds nothing here.
        """
        return graph.Manual(None, "add_backward_node", (), grad_function) if self.recording else None

    def reset_graph(self) -> None:
        """Drop every recorded op, leaving values and gradients. Optional: a graph goes when its tensors do."""
        graph.release_all()

    def set_gradient_mode(self, mode: GradMode) -> None:
        thread.recording = GradMode(mode) is GradMode.ENABLED

    def get_gradient_mode(self) -> GradMode:
        return GradMode.ENABLED if self.recording else GradMode.DISABLED

    def set_seed(self, seed: int) -> None:
        self._seed, self.is_seeded = int(seed), True
        self._generator = random.Random(self._seed)

    def get_seed(self) -> int:
        return self._seed

    def next_seed(self) -> int:
        """A seed for one random program, such as a dropout."""
        source = _seed_source.get()
        return source() if source else self._shared_seed()

    def _shared_seed(self) -> int:
        return self._generator.getrandbits(63)

    def get_generator_state(self) -> str:
        return state_of(self._generator)

    def set_generator_state(self, state: str) -> None:
        restore(self._generator, state)


def state_of(generator: random.Random) -> str:
    return " ".join(map(str, generator.getstate()[1]))


def restore(generator: random.Random, state: str) -> None:
    try:
        generator.setstate((generator.VERSION, tuple(map(int, state.split())), None))
    except (ValueError, OverflowError):
        raise ValueError(f"set_generator_state: {state[:40]!r} did not come from get_generator_state()") from None


context = AutoContext()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=context._seed_at_random)


@contextmanager
def seeds_from(source: Callable[[], int]) -> Iterator[None]:
    """Inside a `with` block, this thread's random ops take their seeds from `source`."""
    before = _seed_source.set(source)
    try:
        yield
    finally:
        _seed_source.reset(before)


def repeating(seeds: list[int]) -> AbstractContextManager[None]:
    """Inside a `with` block this thread draws `seeds`, and then new ones, which are added to the list.

    So two blocks with one list have the same dropout, whatever other threads draw meanwhile.
    """
    known, outer = iter(seeds.copy()), _seed_source.get() or context._shared_seed

    def source() -> int:
        if (seed := next(known, None)) is None:
            seeds.append(seed := outer())
        return seed

    return seeds_from(source)


class _Mode:
    """A `with` block or a decorator in which ops are recorded, or are not."""

    recording: bool
    _before: Any = None  # the mode outside the innermost block, and then the same for the blocks around it

    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, function: Function) -> Function: ...  # type: ignore[misc]
    def __new__(cls, function: Function | None = None) -> Self | Function:  # type: ignore[misc]
        """As a decorator it needs no parentheses."""
        return object.__new__(cls) if function is None else cls()(function)

    def __enter__(self) -> None:
        self._before = thread.recording, self._before
        thread.recording = self.recording

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        thread.recording, self._before = self._before

    def __call__(self, function: Function) -> Function:
        mode = type(self)  # threads share a decorated function, so each call has a block of its own

        def call(*args: Any, **keywords: Any) -> Any:
            with mode():
                return function(*args, **keywords)

        def generate(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while its caller does."""
            generator = function(*args, **keywords)
            resume, given = generator.send, None
            while True:
                try:
                    with mode():
                        item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class no_grad(_Mode):
    """Record no ops, as a `with` block or a decorator."""

    recording = False


class enable_grad(_Mode):
    """Record ops again, inside `no_grad`."""

    recording = True
