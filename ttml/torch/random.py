"""Seeds and generators."""

import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import ttml
from ttml import Tensor
from ttml.autograd import AutoContext
from ttml.torch._devices import CPU, check_device
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

_context = AutoContext.get_instance()


def manual_seed(seed: int) -> "Generator":
    ttml.manual_seed(int(seed))
    return default_generator


def seed() -> int:
    return manual_seed(secrets.randbits(63)).initial_seed()


def initial_seed() -> int:
    return _context.get_seed()


def get_rng_state() -> Tensor:
    return ttml.tensor(list(_context.get_generator_state().encode()), ttml.uint8)


def set_rng_state(new_state: Tensor) -> None:
    _context.set_generator_state(bytes(new_state.tolist()).decode())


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
        with self.drawing():
            return get_rng_state()

    def set_state(self, new_state: Tensor) -> Self:
        with self.drawing():
            set_rng_state(new_state)
        return self

    def clone_state(self) -> "Generator":
        """A generator that will draw what this one would."""
        twin = Generator().manual_seed(self.initial_seed())
        with self.drawing():
            twin._stream.setstate(_context._generator.getstate())
        return twin

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Inside a `with` block, random ops draw from this generator."""
        before, _context._generator = _context._generator, self._stream
        try:
            yield
        finally:
            _context._generator = before


class _DefaultGenerator(Generator):
    def __init__(self) -> None:
        pass

    def manual_seed(self, seed: int) -> Self:
        manual_seed(seed)
        return self

    def initial_seed(self) -> int:
        return initial_seed()

    @contextmanager
    def drawing(self) -> Iterator[None]:
        yield


default_generator: Generator = _DefaultGenerator()
