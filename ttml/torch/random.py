"""Seeds and generators."""

import random
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import ttml
from ttml import Tensor
from ttml.autograd import AutoContext
from ttml.autograd.context import restore, seeds_from, state_of
from ttml.torch._devices import CPU, check_device
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

_context = AutoContext.get_instance()
followers: set[Callable[[int], object]] = set()
"""How to seed the generators that libraries draw from on a program's behalf."""


def manual_seed(seed: int) -> "Generator":
    ttml.manual_seed(int(seed))
    for follow in followers:
        follow(int(seed))
    return default_generator


def seed() -> int:
    return manual_seed(secrets.randbits(63)).initial_seed()


def initial_seed() -> int:
    return _context.get_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


class Generator:
    """A stream of random numbers that only the calls given `generator=` draw from."""

    device = CPU

    def __init__(self, device: Any = "cpu") -> None:
        check_device(device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._stream = int(seed), random.Random(int(seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return ttml.tensor(list(state_of(self._stream).encode()), ttml.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        restore(self._stream, bytes(new_state.tolist()).decode())
        return self

    def clone_state(self) -> "Generator":
        """A generator that will draw what this one would."""
        twin = Generator().manual_seed(self.initial_seed())
        twin._stream.setstate(self._stream.getstate())
        return twin

    def drawing(self) -> AbstractContextManager[None]:
        """Inside a `with` block, this thread's random ops draw from this generator."""
        return seeds_from(lambda: self._stream.getrandbits(63))


class _DefaultGenerator(Generator):
    def __init__(self) -> None:
        pass

    def manual_seed(self, seed: int) -> Self:
        manual_seed(seed)
        return self

    def initial_seed(self) -> int:
        return initial_seed()

    @property
    def _stream(self) -> random.Random:  # type: ignore[override]
        return _context._generator

    def drawing(self) -> AbstractContextManager[None]:
        return nullcontext()


default_generator: Generator = _DefaultGenerator()
