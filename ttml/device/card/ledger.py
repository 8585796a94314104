"""The record of which tensors the card holds. The allocator runs only when someone asks for it."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import ref

from ttml.device.card import cards, scopes
from ttml.device.card.allocator import Allocator
from ttml.device.settings import active, lock
from ttml.device.tensor.buffer import Allocation, Buffer
from ttml.device.tensor.spec import Spec

MemoryObserver = Callable[[Allocator], None]


class _Thread(threading.local):
    unlimited = False


_thread = _Thread()


@contextmanager
def unlimited() -> Iterator[None]:
    """Let even a named card overflow inside a `with` block, to learn by how much."""
    before, _thread.unlimited = _thread.unlimited, True
    try:
        yield
    finally:
        _thread.unlimited = before


def _is_enforced() -> bool:
    return active.limited and not _thread.unlimited


class Ledger:
    """Weak references tell it what has gone. Their callbacks are built-ins, as Python's would swallow a Ctrl-C."""

    def __init__(self) -> None:
        self.unplaced: dict[ref[Buffer], Spec] = {}  # buffers on the card that have no `Allocation` yet
        self._placed: dict[ref[Allocation], Spec] = {}
        self._freed: deque[ref[Allocation]] = deque()
        self._allocator: Allocator | None = None
        self._observers: list[MemoryObserver] = []
        # What each node of a graph holds, with the thread that recorded it. As in tt-train, that outlives the node.
        self.graph: OrderedDict[ref[Any], tuple[int, list[Allocation | None]]] = OrderedDict()
        # A node may be collected just after its entry has gone, and only this `pop` takes its default by name.
        self._drop = partial(self.graph.pop, default=None)
        self.keeps_stale_graphs = True  # if not, what a node holds goes with it

    def register(self, buffer: Buffer, spec: Spec | None = None) -> None:
        """Note that the card holds `buffer`, without finding it a place."""
        self.unplaced[ref(buffer, self.unplaced.pop)] = spec or buffer.spec

    def free(self, buffer: Buffer) -> Spec | None:
        """Take `buffer` off the card, and give the spec that it had there, if any."""
        allocation, buffer.allocation = buffer.allocation, None
        return self.unplaced.pop(ref(buffer), allocation.spec if allocation else None)

    def deallocate(self, buffer: Buffer) -> None:
        """`free`, even if a graph holds it."""
        if buffer.allocation:
            self._freed.append(ref(buffer.allocation))
            self.allocator()  # while the key is alive, and so equal to the allocator's
        self.free(buffer)

    def move(self, source: Buffer, target: Buffer) -> Spec | None:
        """Let `target` take the place of `source`, which is freed."""
        target.allocation = source.allocation
        spec = self.free(source)
        if spec and not target.allocation:
            self.register(target, spec)
        return spec

    def restart(self) -> None:
        """Forget where the tensors lie, and so the gaps between them."""
        self._allocator = None

    def hold(self, node: object, result: Buffer, inputs: Sequence[Buffer]) -> None:
        """Keep an op's tensors on the card until `release(node)` or `reset_graph()`, whenever the host frees them."""
        if made := result.allocation:
            key = ref(node) if self.keeps_stale_graphs else ref(node, self._drop)
            self.graph[key] = threading.get_ident(), [made, *made.saved, *[each.allocation for each in inputs]]
            made.saved = ()

    def release(self, node: object) -> None:
        self.graph.pop(ref(node), None)

    def reset_graph(self) -> None:
        """Release every node that this thread recorded."""
        for key in list(self.graph):
            if (held := self.graph.get(key)) and held[0] == threading.get_ident():
                self.graph.pop(key, None)

    def forget_stale_graphs(self) -> None:
        """From now on, let what the nodes so far hold go when they do."""
        for key in list(self.graph):
            if (held := self.graph.pop(key, None)) and (node := key()):
                self.graph[ref(node, self._drop)] = held

    def stop_keeping_stale_graphs(self) -> None:
        """For a program that uses what tt-train lacks, and so has no reason to call `reset_graph()`."""
        if self.keeps_stale_graphs:
            self.keeps_stale_graphs = False
            self.forget_stale_graphs()

    def allocator(self) -> Allocator:
        """The card's memory, brought up to date."""
        with lock:
            memory, card, changed = self._allocator, cards.current(), bool(self._freed)
            while self._freed:
                key = self._freed.popleft()
                if self._placed.pop(key, None) and memory:
                    memory.free(key)
            if memory is None or memory.card is not card:
                memory = self._allocator = Allocator(card, self._placed)
                changed = True
            if changed:
                self._tell(memory)
            if self.unplaced:
                keys = deque(self.unplaced)
                while keys:  # each key is let go in turn, or it would call back for an entry that has gone
                    waiting = keys.popleft()
                    if (buffer := waiting()) and (spec := self.unplaced.pop(waiting, None)):
                        buffer.allocation = self._place(memory, Allocation(spec), enforce=False)
                self._tell(memory)
            return memory

    def allocate(self, specs: Sequence[Spec], overwritten: Sequence[Buffer] = ()) -> list[Allocation]:
        """Find memory for new tensors, or raise `OutOfMemoryError`.

        The first take over the memory of the `overwritten`. Any of those that outlives the update is then a copy.
        """
        with lock:
            memory, allocations = self.allocator(), []
            path, enforce = scopes.thread.current.path, _is_enforced()
            for number, spec in enumerate(specs):
                old = overwritten[number] if number < len(overwritten) else None
                if old and (held := old.allocation) and memory.same_room(held.spec, spec):
                    old.allocation = None
                    self.register(old, held.spec)
                    allocations.append(held)
                else:
                    allocations.append(self._place(memory, Allocation(spec, path), enforce))
            self._tell(memory)
            return allocations

    def require_room(self, spec: Spec) -> None:
        """Raise now what `allocate` would, for a caller that must first make the values on the host."""
        if _is_enforced():
            with lock:
                memory, allocation = self.allocator(), Allocation(spec, scopes.thread.current.path)
                memory.allocate(key := ref(allocation), allocation, enforce=True)
                memory.free(key)

    @contextmanager
    def watching(self, observer: MemoryObserver | None) -> Iterator[None]:
        """Call `observer` now, and after every change to the card's memory inside a `with` block."""
        added = [observer] if observer else []
        for each in added:
            each(self.allocator())
            self._observers.append(each)
        try:
            yield
        finally:
            for each in added:
                self.allocator()
                self._observers.remove(each)

    def _place(self, memory: Allocator, allocation: Allocation, enforce: bool) -> Allocation:
        key = ref(allocation, self._freed.append)
        hash(key)  # while it is alive, as it reaches `_freed` even if it is refused
        memory.allocate(key, allocation, enforce)
        self._placed[key] = allocation.spec
        return allocation

    def _tell(self, memory: Allocator) -> None:
        for observer in self._observers:
            observer(memory)
