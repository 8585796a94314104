"""Which buffers the card holds. The allocator runs only while a limit is enforced or someone is watching."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ttml.device.card import cards
from ttml.device.card.allocator import Allocator
from ttml.device.runtime import settings
from ttml.device.tensor.spec import Spec

Watcher = Callable[[Allocator], None]

live: dict[int, Spec] = {}
"""Every buffer on the card, by id, so that an allocator can start at any moment."""

observers: list[Callable[[Any, Sequence[Any], Sequence[Any]], None]] = []
"""Each is told of every launch, with its program, operands and outputs, once it has run."""

freed: deque[int] = deque(maxlen=0)
"""Buffers that the allocator has yet to hear of. A finaliser can interrupt the allocator, so it never calls it."""

_watchers: list[Watcher] = []
_allocator: Allocator | None = None
_exemptions = 0
_on_host = 0
_offered: list[int] | None = None  # inside `overwriting`: the buffers whose room is yet to be taken
_displaced: list[int] = []  # those that gave up their room, and need more if they outlive the program


@settings.planner
def is_kept() -> bool:
    """Whether the allocator runs. This starts, restarts or stops it whenever settings or watchers have changed."""
    global _allocator, freed
    card = cards.current() if _watchers or cards.is_enforced() else None
    if card is not (_allocator and _allocator.card):
        freed = deque(maxlen=None if card else 0)
        _allocator = Allocator(card, live) if card else None
        observers[:] = [each for each in observers if each is not _label] + [_label] * bool(card)
    return card is not None


def allocator() -> Allocator:
    """The card's memory as it stands."""
    if not is_kept() or _allocator is None:
        return Allocator(cards.current(), live)
    if freed:
        while freed:
            _allocator.free(freed.popleft())
        _tell(_allocator)
    while _displaced and _offered is None:
        key = _displaced.pop()
        if key not in _allocator.allocations and (spec := live.get(key)):
            _allocator.allocate(key, spec, enforce=False)
            _tell(_allocator)
    return _allocator


def admit(key: int, spec: Spec, enforce: bool = True) -> None:
    """Find room for a new buffer, or raise `OutOfMemoryError`."""
    if _on_host:
        return
    memory = allocator()
    if _offered and memory.hand_over(old := _offered.pop(0), key, spec):
        _displaced.append(old)
        return
    memory.allocate(key, spec, enforce and not _exemptions and cards.is_enforced())
    _tell(memory)


def require_room(spec: Spec) -> None:
    """Raise now what a buffer would raise, for a caller that must first make its values on the host."""
    if not _exemptions and cards.is_enforced():
        allocator().find_room(spec, enforce=True)


def enter(key: int, spec: Spec, enforce: bool = True) -> None:
    if is_kept():
        admit(key, spec, enforce)
    live[key] = spec


def strike(key: int) -> bool:
    """Take a buffer off the card, and say whether it was there."""
    freed.append(key)
    return live.pop(key, None) is not None


def _tell(memory: Allocator) -> None:
    for watcher in _watchers:
        watcher(memory)


def _label(program: Any, operands: Sequence[Any], outputs: Sequence[Any]) -> None:
    allocations = allocator().allocations
    for output in outputs:
        if allocation := allocations.get(output.buffer.key):
            allocation.program = program.name


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher` now, and after every change to the card's memory."""
    _watchers.append(watcher)
    is_kept.cache_clear()  # type: ignore[attr-defined]
    try:
        watcher(allocator())
        yield
    finally:
        allocator()
        _watchers.remove(watcher)
        is_kept.cache_clear()  # type: ignore[attr-defined]
        is_kept()


@contextmanager
def overwriting(keys: Iterable[int]) -> Iterator[None]:
    """The first buffers made inside a `with` block take the room of these, in order."""
    global _offered
    allocator()
    _offered = list(keys)
    try:
        yield
    finally:
        _offered = None


@contextmanager
def on_host() -> Iterator[None]:
    """Find no room for the buffers made inside a `with` block. `strike` those that outlive it."""
    global _on_host
    _on_host += 1
    try:
        yield
    finally:
        _on_host -= 1


@contextmanager
def unlimited() -> Iterator[None]:
    """Let even a named card overflow inside a `with` block, to learn by how much."""
    global _exemptions
    _exemptions += 1
    try:
        yield
    finally:
        _exemptions -= 1
