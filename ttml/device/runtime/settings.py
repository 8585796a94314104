"""The choices that shape every plan: engine, numerics, card and compute configuration."""

import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import FLOATS, DataType

CHOICES = {
    "engine": ("numpy", "llvm", "tiles"),
    "numerics": ("default", "hardware", "float64"),
    "card": ("n150", "n300", "p100a", "p150"),
    "cpu": ("native", "avx2", "baseline"),
}
OLDEST_LLVMLITE = (0, 45)
PLANS_KEPT = 4096  # for each planner

Planner = TypeVar("Planner", bound=Callable[..., Any])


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


_chosen: list[Settings] = []
_planners: list[Any] = []


def current() -> Settings:
    if not _chosen:
        typed = {name: os.environ.get(f"TTML_{name.upper()}", "").strip().lower() for name in CHOICES}
        given: dict[str, Any] = {name: value for name, value in typed.items() if value}
        _chosen.append(Settings(**given))
    return _chosen[0]


def choose(settings: Settings) -> None:
    """Make `settings` the process's own, and forget the plans made under others."""
    if settings != current():
        _chosen[0] = settings
        for cached in _planners:
            cached.cache_clear()


@contextmanager
def configure(**changes: Any) -> Iterator[None]:
    """Change fields of `Settings` inside a `with` block."""
    before = current()
    if unknown := changes.keys() - vars(before).keys():
        raise TypeError(f"configure: there is no setting {min(unknown)!r}; choose from {', '.join(vars(before))}")
    choose(replace(before, **changes))
    try:
        yield
    finally:
        choose(before)


def numerics(mode: str) -> AbstractContextManager[None]:
    """Compute under `default`, `hardware` or `float64` numerics inside a `with` block."""
    return configure(numerics=mode)


def planner(function: Planner) -> Planner:
    """Cache a function of specs for as long as the settings stand, as the card caches its programs."""
    cached = functools.lru_cache(PLANS_KEPT, typed=True)(function)
    _planners.append(cached)
    return cast(Planner, cached)


@functools.cache
def thread_count() -> int:
    """`TTML_NUM_THREADS`, or else the cores that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("TTML_NUM_THREADS", "").strip() or str(cores)
    if not asked.isdecimal() or int(asked) < 1:
        raise ValueError(f"TTML_NUM_THREADS is {asked!r}: give a whole number of 1 or more")
    return min(int(asked), cores)
