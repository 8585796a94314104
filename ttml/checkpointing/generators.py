"""The state of every random generator that training draws from, as JSON values."""

import random
from typing import Any

import numpy as np

from ttml import init
from ttml.autograd import AutoContext


def get_states() -> dict[str, Any]:
    return {
        "ttml": AutoContext.get_instance().get_generator_state(),
        "init": init.get_generator_state(),
        "numpy": np.random.get_state(legacy=False),
        "python": random.getstate(),
    }


def set_states(states: dict[str, Any]) -> None:
    AutoContext.get_instance().set_generator_state(states["ttml"])
    init.set_generator_state(states["init"])
    np.random.set_state(states["numpy"])
    version, words, spare_gaussian = states["python"]
    random.setstate((version, tuple(words), spare_gaussian))
