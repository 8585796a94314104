"""The random generators that training draws from: seeding them, saving them and putting them back."""

import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ttml import init
from ttml.autograd import AutoContext


def manual_seed(seed: int) -> None:
    """Seed initial values and the AutoContext, which dropout draws from, but not `np.random`."""
    init.manual_seed(seed)
    AutoContext.get_instance().set_seed(seed)


def get_states() -> dict[str, Any]:
    """The state of each generator, as JSON values."""
    numpy: Any = np.random.get_state(legacy=False)
    numpy["state"] = {key: np.asarray(value).tolist() for key, value in numpy["state"].items()}
    version, words, spare_gaussian = random.getstate()
    return {
        "ttml": AutoContext.get_instance().get_generator_state(),
        "init": init.get_generator_state(),
        "numpy": numpy,
        "python": [version, list(words), spare_gaussian],
    }


def set_states(states: dict[str, Any]) -> None:
    AutoContext.get_instance().set_generator_state(states["ttml"])
    init.set_generator_state(states["init"])
    np.random.set_state(states["numpy"])
    version, words, spare_gaussian = states["python"]
    random.setstate((version, tuple(words), spare_gaussian))


def branch(names: Collection[str], number: int) -> None:
    """Move the generators `names` to streams that follow from their present states and `number`."""
    seeders: dict[str, Any] = {
        "ttml": AutoContext.get_instance().set_seed,
        "init": init.manual_seed,
        "numpy": np.random.seed,
        "python": random.seed,
    }
    for name, state in get_states().items():
        if name in names:
            seeders[name](random.Random(f"{state} {number}").getrandbits(32))


@contextmanager
def undoing_draws() -> Iterator[None]:
    """After the block, every generator is as it was before."""
    states = get_states()
    try:
        yield
    finally:
        set_states(states)
