"""State that the whole process shares: the device, the gradient mode and the random generator."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

from ttml.autograd import graph
from ttml.autograd.parallelism import ParallelismMethods
from ttml.device import dry, handle

DEFAULT_SEED = 5489


class GradMode(Enum):
    ENABLED = 0
    DISABLED = 1


@dry.restored
class AutoContext(ParallelismMethods):
    """tt-train's singleton."""

    def __init__(self) -> None:
        self.recording = True
        self.set_seed(DEFAULT_SEED)

    @staticmethod
    def get_instance() -> AutoContext:
        return context

    def open_device(self, mesh_shape: Sequence[int] | None = None, device_ids: Sequence[int] | None = None) -> None:
        handle.open_device(mesh_shape, device_ids)

    def close_device(self) -> None:
        handle.close_device()

    def get_device(self) -> handle.MeshDevice:
        return handle.get_device()

    def add_backward_node(self, grad_function: Callable[[], object], links: Sequence[graph.Node]) -> graph.Node | None:
        """A node for `Tensor.set_node`. `grad_function` reads its outputs' `get_grad()` and calls inputs' `add_grad`.

        Nodes run in the reverse of the order in which they were made, so `links` adds nothing here.
        """

        def backward(_: object) -> list[None]:
            grad_function()
            return []

        return graph.Node(None, backward) if self.recording else None

    def reset_graph(self) -> None:
        """Drop every recorded op, leaving values and gradients. Optional: a graph goes when its tensors do."""
        graph.release_all()

    def set_gradient_mode(self, mode: GradMode) -> None:
        self.recording = GradMode(mode) is GradMode.ENABLED

    def get_gradient_mode(self) -> GradMode:
        return GradMode.ENABLED if self.recording else GradMode.DISABLED

    def set_seed(self, seed: int) -> None:
        self._seed = int(seed)
        self._generator = random.Random(self._seed)

    def get_seed(self) -> int:
        return self._seed

    def next_seed(self) -> int:
        """A seed for one random program, such as a dropout."""
        return self._generator.getrandbits(63)

    def get_generator_state(self) -> str:
        return " ".join(map(str, self._generator.getstate()[1]))

    def set_generator_state(self, state: str) -> None:
        try:
            self._generator.setstate((self._generator.VERSION, tuple(map(int, state.split())), None))
        except (ValueError, OverflowError):
            raise ValueError(f"set_generator_state: {state[:40]!r} did not come from get_generator_state()") from None


context = AutoContext()


@contextmanager
def _recording(enabled: bool) -> Iterator[None]:
    before, context.recording = context.recording, enabled
    try:
        yield
    finally:
        context.recording = before


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no ops, as a `with` block or a decorator."""
    with _recording(False):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    with _recording(True):
        yield
