"""The state of the simulated device: its memory, who is watching it, the open mesh, and each thread's mode."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import ref

from ttml.device.card import scopes
from ttml.device.card.ledger import Ledger, MemoryObserver
from ttml.device.card.program import Program
from ttml.device.kernels.jobs import Launch, Plan
from ttml.device.settings import active, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer

Result = TypeVar("Result")
Observer = Callable[[Program, Sequence[Any], Sequence[Tensor]], None]
"""Is told of a card program once it has run, with those of its operands and results that the host holds too."""


class Mode(NamedTuple):
    """How a thread's launches differ from the usual."""

    dry: bool = False  # nothing is computed, and new tensors have no values
    hidden: bool = False  # the card sees neither the launches nor the new tensors
    captured: list[Launch] | None = None  # each launch is added to this list


class Chips(Protocol):
    """An open mesh of several chips, as far as a launch needs it."""

    def replicate(self, buffer: Buffer) -> Buffer: ...

    def run(self, plan: Plan, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None: ...


class _Thread(threading.local):
    mode = Mode()
    latest: Sequence[ref[Buffer]] = ()  # the results and operands of the last program of a forward pass


class Device:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.observers: list[Observer | None] = []  # None stands for an observer of memory alone
        self.handle: Any = None  # the open `MeshDevice`
        self.mesh: Any = None  # its `Mesh`, if it was opened as one
        self.chips: Chips | None = None
        self.thread = _Thread()
        self.special = special  # it has an entry for each observer, open mesh and mode in force in any thread

    @property
    def dry(self) -> bool:
        return self.thread.mode.dry if special else False

    def is_watched(self) -> bool:
        """Whether this thread's work is accounted for on the card: under an observer, or an enforced memory limit."""
        return special != [] and (active.limited or self.observers != []) and not self.thread.mode.hidden

    def run_in(self, mode: Mode, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
        """Call `function` in `mode`. This is no context manager, since Ctrl-C can skip the exit of one."""
        thread, before = self.thread, self.thread.mode
        try:
            self.special.append(None)
            thread.mode = mode
            return function(*arguments, **keywords)
        finally:
            thread.mode = before
            self.special.pop()

    def on_host(self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
        """Call `function`, hiding its launches and new tensors from the card."""
        dry, _, captured = self.thread.mode
        return self.run_in(Mode(dry, True, captured), function, *arguments, **keywords)

    def connect(self, handle: Any, mesh: Any = None, chips: Chips | None = None) -> None:
        """Make `handle` the open device, or with None close it."""
        if chips and not self.chips:
            self.special.append(None)
        elif self.chips and not chips:
            self.special.pop()
        self.handle, self.mesh, self.chips = handle, mesh, chips

    def notify(self, program: Program, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        for output in outputs:
            if allocation := output.buffer.allocation:
                allocation.program = program.name
        if not scopes.thread.current.is_backward:
            self.thread.latest = [ref(each.buffer) for each in (*outputs, *operands) if type(each) is Tensor]
        for observer in self.observers:
            if observer:
                observer(program, operands, outputs)

    def hold(self, node: object, result: Tensor) -> None:
        """Keep `result` on the card for a node of the graph, with the operands of the program that has just made it."""
        if self.is_watched():
            latest = [buffer for each in self.thread.latest if (buffer := each())]
            self.ledger.hold(node, result.buffer, latest if result.buffer in latest else ())

    @contextmanager
    def watching(self, programs: Observer | None = None, memory: MemoryObserver | None = None) -> Iterator[None]:
        """Inside a `with` block, call `programs` after each card program and `memory` after each change in memory."""
        if not self.is_watched():
            self.ledger.restart()
        with self.ledger.watching(memory):
            self.special.append(None)
            self.observers.append(programs)
            try:
                yield
            finally:
                self.observers.remove(programs)
                self.special.pop()
                if not self.is_watched():
                    self.ledger.forget_stale_graphs()


current_device = Device()
