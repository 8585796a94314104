"""Initial values. Each factory gives a function of a shape; its twin with a trailing underscore refills a tensor."""

import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from ttml.autograd import Tensor, views
from ttml.device.numerics.dtypes import BFLOAT16, NUMPY_BFLOAT16, Array
from ttml.device.ops import sharding
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.device.tensor.spec import make_spec

_LINEAR_LIKE = ("linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR_LIKE, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


class Holder(Protocol):
    """A Tensor, Parameter or Buffer."""

    @property
    def tensor(self) -> Tensor: ...


Target = TypeVar("Target", bound=Holder)
Init = Callable[..., Tensor]
"""Takes a shape and, on a mesh, a mapper."""

_generator = np.random.default_rng()
_is_seeded = False
_skipping = ContextVar("skip", default=False)
_lazy = ContextVar("lazy_init", default=False)


def manual_seed(seed: int) -> None:
    """Seed the generator that initial values are drawn from."""
    global _generator, _is_seeded
    _generator, _is_seeded = np.random.default_rng(seed), True


def _seed_at_random() -> None:
    global _generator
    if not _is_seeded:
        _generator = np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seed_at_random)


def get_generator_state() -> dict[str, Any]:
    return dict(_generator.bit_generator.state)


def set_generator_state(state: dict[str, Any]) -> None:
    _generator.bit_generator.state = state


@contextmanager
def skip() -> Iterator[None]:
    """Make zeros instead of drawing values, for a model whose weights are about to be loaded."""
    before = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(before)


@dataclass(frozen=True)
class TensorMetadata:
    """A tensor that is yet to be made, by `init_fn(shape, mapper=mapper)`."""

    shape: tuple[int, ...]
    init_fn: Init
    mapper: Any = None
    requires_grad: bool = True
    holds_filters: bool = False
    number: int = field(default_factory=itertools.count().__next__, repr=False)  # in the order of asking


@contextmanager
def lazy_init(enabled: bool = True) -> Iterator[None]:
    """Inside a `with` block initialisers give a `TensorMetadata`, which `ttml.materialize_module` later makes."""
    before = _lazy.set(enabled)
    try:
        yield
    finally:
        _lazy.reset(before)


def is_lazy_init_enabled() -> bool:
    return _lazy.get()


class Initializer:
    """Makes tensors from `draw`, a function from a shape to an array."""

    def __init__(self, draw: Callable[[tuple[int, ...]], Array]) -> None:
        self._draw = draw

    def __call__(self, shape: Sequence[int], mapper: Any = None) -> Tensor:
        """With a `mapper`, `shape` is the whole tensor's, so a mesh starts from the same values as one chip."""
        shape = tuple(map(operator.index, shape))
        if min(shape, default=0) < 0:
            raise ValueError(f"init: shape {shape} has a negative size")
        if _lazy.get():
            return cast(Tensor, TensorMetadata(shape, self, mapper))  # which a Parameter takes in a Tensor's place
        current_device.ledger.require_room(make_spec(mapper.shard_shape(shape) if mapper else shape, BFLOAT16))
        return Tensor(sharding.distribute(self._values(shape), mapper, BFLOAT16))

    def refill(self, target: Target) -> Target:
        tensor = target.tensor
        shape = sharding.whole_shape(tensor.value)
        are_filters = any(hasattr(each, "holds_filters") for each in views.aliases(tensor))
        flat = (*shape[:2], math.prod(shape[2:])) if are_filters else shape
        tensor.set_value(sharding.from_whole(self._values(flat).reshape(shape), tensor.value))
        return target

    def _values(self, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(NUMPY_BFLOAT16.type(0), shape) if _skipping.get() or dry.active() else self._draw(shape)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """PyTorch's gain for `nonlinearity`. `param` is the negative slope of `leaky_relu`."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}; use leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def mark_as_filters(weight: Tensor | TensorMetadata) -> None:
    """Say that `weight` is a convolution's. With one channel in and out, its shape alone is that of a matrix."""
    vars(weight)["holds_filters"] = True


def _fans(shape: tuple[int, ...]) -> dict[str, int]:
    """PyTorch's fans, except that [1, 1, out, in] is a matrix, as tt-train's layers hold one."""
    if len(shape) < 2:
        raise ValueError(f"init: shape {shape} has no fan in and fan out; give a shape of rank 2 or more")
    if len(shape) == 4 and shape[:2] == (1, 1):
        shape = shape[2:]
    window = math.prod(shape[2:])
    return {"fan_in": shape[1] * window, "fan_out": shape[0] * window}


def _by_fans(gain: float, modes: Sequence[str], is_uniform: bool) -> Initializer:
    """Values whose deviation is `gain` over the root of the mean of the fans in `modes`."""
    if not set(modes) <= {"fan_in", "fan_out"}:
        raise ValueError(f"init: mode {modes[0]!r} must be 'fan_in' or 'fan_out'")

    def draw(shape: tuple[int, ...]) -> Array:
        std = gain * math.sqrt(len(modes) / max(sum(_fans(shape)[mode] for mode in modes), 1))
        bound = math.sqrt(3) * std
        return _generator.uniform(-bound, bound, shape) if is_uniform else _generator.normal(0, std, shape)

    return Initializer(draw)


def uniform(a: float = 0.0, b: float = 1.0) -> Initializer:
    return Initializer(lambda shape: _generator.uniform(a, b, shape))


def normal(mean: float = 0.0, std: float = 1.0) -> Initializer:
    return Initializer(lambda shape: _generator.normal(mean, std, shape))


def constant(val: float) -> Initializer:
    return Initializer(lambda shape: np.broadcast_to(float(val), shape))


def zeros() -> Initializer:
    return constant(0)


def ones() -> Initializer:
    return constant(1)


def xavier_uniform(gain: float = 1.0) -> Initializer:
    return _by_fans(gain, ["fan_in", "fan_out"], is_uniform=True)


def xavier_normal(gain: float = 1.0) -> Initializer:
    return _by_fans(gain, ["fan_in", "fan_out"], is_uniform=False)


def kaiming_uniform(a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Initializer:
    return _by_fans(calculate_gain(nonlinearity, a), [mode], is_uniform=True)


def kaiming_normal(a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Initializer:
    return _by_fans(calculate_gain(nonlinearity, a), [mode], is_uniform=False)


def uniform_(tensor: Target, a: float = 0.0, b: float = 1.0) -> Target:
    return uniform(a, b).refill(tensor)


def normal_(tensor: Target, mean: float = 0.0, std: float = 1.0) -> Target:
    return normal(mean, std).refill(tensor)


def constant_(tensor: Target, val: float) -> Target:
    return constant(val).refill(tensor)


def zeros_(tensor: Target) -> Target:
    return zeros().refill(tensor)


def ones_(tensor: Target) -> Target:
    return ones().refill(tensor)


def xavier_uniform_(tensor: Target, gain: float = 1.0) -> Target:
    return xavier_uniform(gain).refill(tensor)


def xavier_normal_(tensor: Target, gain: float = 1.0) -> Target:
    return xavier_normal(gain).refill(tensor)


def kaiming_uniform_(tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Target:
    return kaiming_uniform(a, mode, nonlinearity).refill(tensor)


def kaiming_normal_(tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Target:
    return kaiming_normal(a, mode, nonlinearity).refill(tensor)
