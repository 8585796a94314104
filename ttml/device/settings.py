"""The choices that shape every plan (engine, numerics, card), and the caches of plans that are made under them."""

import functools
import importlib.metadata
import operator
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import FLOATS, DataType
from ttml.device.numerics.hardware import CHIPS, Chip

CHOICES = {
    "engine": ("numpy", "llvm", "tiles"),
    "numerics": ("default", "hardware", "float64"),
    "card": tuple(CHIPS),
    "cpu": ("native", "avx2", "baseline"),
}
OLDEST_LLVMLITE = (0, 45)
PLANS_KEPT = 4096  # for each planner
SETTINGS_KEPT = 8  # whose plans are kept

Planner = TypeVar("Planner", bound=Callable[..., Any])

lock = threading.RLock()
"""Guards what threads share and seldom change: planning, compiling, the pool's size and the card's allocator."""

if hasattr(os, "register_at_fork"):  # a child would otherwise inherit the lock, and half a change, from another thread
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

special: list[None] = []
"""An entry for each reason, in any thread, why a launch may have more to do than run: the one test that it pays for.

Settings that enforce the card's limits are such a reason. The device adds its observers, modes and open mesh.
"""


@functools.cache
def has_llvmlite() -> bool:
    versions = (found.version.split(".")[:2] for found in importlib.metadata.distributions(name="llvmlite"))
    return any(tuple(map(int, version)) >= OLDEST_LLVMLITE for version in versions)


@dataclass(frozen=True)
class Settings:
    """Each name in `CHOICES` starts from the environment variable `TTML_<NAME>`."""

    engine: str = field(default_factory=lambda: "llvm" if has_llvmlite() else "numpy")
    numerics: str = "default"
    card: str | None = None  # None plans for an n150 and leaves its memory limit unenforced
    cpu: str = "native"  # the instructions that the llvm engine may use
    compute: ComputeKernelConfig = field(default_factory=ComputeKernelConfig)
    weight_dtype: DataType | None = None  # what linear layers cast their weights to; the parameter keeps its own

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in choices and (name, value) != ("card", None):
                raise ValueError(f"unknown {name} {value!r} (TTML_{name.upper()}): choose from {', '.join(choices)}")
        if not isinstance(self.compute, ComputeKernelConfig):
            raise TypeError(f"compute is {self.compute!r}; give a device.ComputeKernelConfig(math_fidelity=...)")
        if self.weight_dtype not in (None, *FLOATS):
            raise TypeError(f"weight_dtype is {self.weight_dtype!r}; give a float dtype, such as ttml.bfloat8_b")
        if self.engine == "llvm" and not has_llvmlite():
            raise ValueError("the llvm engine needs llvmlite 0.45 or later: install the [jit] extra, or use numpy")

    @property
    def chip(self) -> Chip:
        return CHIPS[self.card or "n150"]

    @property
    def limited(self) -> bool:
        """Whether running out of the card's memory is an error, and not only reported."""
        return self.card is not None or self.numerics == "hardware"


class _Plans:
    """The plans made under one choice of settings. `planner` gives this class an attribute for each cache."""


class _Override(NamedTuple):
    """An open `configure` block."""

    settings: Settings
    owner: threading.Thread
    bystanders: list[threading.Thread]  # those that were running when it began

    def covers(self, thread: threading.Thread) -> bool:
        return thread is self.owner or (self.owner is threading.main_thread() and thread not in self.bystanders)


class _Resolved:
    """An attribute of `active`. It is worked out at a thread's first use, and again after any change."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, active: Any, owner: Any = None) -> Any:
        with lock:
            thread, values = threading.current_thread(), vars(active)
            chosen = next((each.settings for each in reversed(_blocks) if each.covers(thread)), None) or _defaults()
            _resolved[threading.get_ident()] = values
            values.update(settings=chosen, plans=_plans(chosen), limited=chosen.limited)
            for name, kind in () if _blocks else _planners.items():  # all threads agree, so a planner need not ask
                kind.__call__ = staticmethod(getattr(values["plans"], name))
            return values[self._name]


class _Active(threading.local):
    """What is in force in one thread."""

    settings: Settings = cast(Any, _Resolved())
    plans: _Plans = cast(Any, _Resolved())
    limited: bool = cast(Any, _Resolved())


active = _Active()
_blocks: list[_Override] = []
_resolved: dict[int, dict[str, Any]] = {}  # each thread's attributes of `active`
_planners: dict[str, Any] = {}  # the class of each, by the name of its cache
_thread_limit: list[int] = []


@functools.cache
def _defaults() -> Settings:
    typed = {name: os.environ.get(f"TTML_{name.upper()}", "").strip().lower() for name in CHOICES}
    given: dict[str, Any] = {name: value for name, value in typed.items() if value}
    defaults = Settings(**given)
    special.extend([None] * defaults.limited)
    return defaults


@functools.lru_cache(SETTINGS_KEPT)
def _plans(settings: Settings) -> _Plans:
    return _Plans()


def _changed() -> None:
    while _resolved:
        _resolved.popitem()[1].clear()
    for kind in _planners.values():
        kind.__call__ = kind.by_thread


def current() -> Settings:
    return active.settings


@contextmanager
def configure(**changes: Any) -> Iterator[None]:
    """Change fields of `Settings` inside a `with` block.

    The change holds for this thread. One made by the main thread also holds for threads that start inside the block.
    """
    before = current()
    if unknown := changes.keys() - vars(before).keys():
        raise TypeError(f"configure: there is no setting {min(unknown)!r}; choose from {', '.join(vars(before))}")
    block = _Override(replace(before, **changes), threading.current_thread(), threading.enumerate())
    entries = [None] * block.settings.limited
    try:
        special.extend(entries)
        with lock:
            _blocks.extend([block] if changes else [])
            _changed()
        yield
    finally:
        with lock:
            _blocks[:] = [each for each in _blocks if each is not block]
            _changed()
        del special[: len(entries)]


def numerics(mode: str) -> AbstractContextManager[None]:
    """Compute under `default`, `hardware` or `float64` numerics inside a `with` block."""
    return configure(numerics=mode)


def _by_value(argument: Any) -> Any:
    """With each tensor that stands for a number, such as a dim, replaced by that number. Otherwise the same object."""
    kind: Any = type(argument)
    if kind is tuple:
        values = tuple(map(_by_value, argument))
        return argument if all(map(operator.is_, values, argument)) else values
    return argument.item() if kind.__hash__ is object.__hash__ and hasattr(kind, "__index__") else argument


def _cache(plans: _Plans, name: str, plan: Callable[..., Any]) -> Callable[..., Any]:
    """A cache by the arguments as they are given, in front of one by their values.

    A tensor hashes by identity and may change, so a front that has been given one is thrown away.
    """
    by_value = functools.lru_cache(PLANS_KEPT, typed=True)(plan)

    def missed(*arguments: Any, **keywords: Any) -> Any:
        given = arguments, tuple(keywords.values())
        if (values := _by_value(given)) is not given:
            with lock:
                setattr(plans, name, front(missed))
                _changed()
        return by_value(*values[0], **dict(zip(keywords, values[1], strict=True)))

    front = functools.lru_cache(PLANS_KEPT, typed=True)
    return front(missed)


def planner(function: Planner) -> Planner:
    """Cache a function of specs, with a cache for each choice of settings, as the card caches its programs."""

    def plan(*arguments: Any, **keywords: Any) -> Any:
        with lock:
            return function(*arguments, **keywords)

    with lock:
        name = f"cache_{len(_planners)}"
        cache = functools.cached_property(lambda plans: _cache(plans, name, plan))
        cache.__set_name__(_Plans, name)
        setattr(_Plans, name, cache)
        # Every op pays for calling a planner, so this finds the calling thread's cache with no Python in between.
        by_thread = property(operator.attrgetter(f"active.plans.{name}"))
        members = {"active": active, "by_thread": by_thread, "__call__": by_thread}
        _planners[name] = kind = type(function.__name__, (), members)
        return cast(Planner, functools.update_wrapper(kind(), function))


@functools.cache
def thread_count() -> int:
    """`TTML_NUM_THREADS`, or else the cores that this process may run on. It may fall, and never rises."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("TTML_NUM_THREADS", "").strip() or str(cores)
    if not asked.isdecimal() or int(asked) < 1:
        raise ValueError(f"TTML_NUM_THREADS is {asked!r}: give a whole number of 1 or more")
    return min(int(asked), cores, *_thread_limit)


def limit_threads(count: int) -> None:
    """Use at most `count` threads from now on, unless `TTML_NUM_THREADS` has chosen."""
    if not os.environ.get("TTML_NUM_THREADS", "").strip() and count < thread_count():
        with lock:
            _thread_limit[:] = [count]
            thread_count.cache_clear()
            _plans.cache_clear()
            _changed()
