"""A row is an expression in `torch`, `nn` and `F`, which is evaluated with each library, and the inputs to give it."""

from dataclasses import dataclass

import numpy as np


def normal(*shape):
    return lambda rng: rng.standard_normal(shape).astype(np.float32)


def uniform(*shape, low=0.05, high=0.95):
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def integers(high, *shape, low=0):
    return lambda rng: rng.integers(low, high, shape)


def signs(*shape):
    return lambda rng: rng.choice(np.float32([-1, 1]), shape)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.5


@dataclass(frozen=True)
class Row:
    source: str
    inputs: tuple
    call: str = "layer(*inputs)"  # for a layer: how it is called. The inputs are also x, y and z
    constants: tuple = ()  # the positions of float inputs that get no gradient
    random: bool = False  # its training mode draws, so only the outputs' mean and spread are compared there
    tolerance: float = 1e-4

    def __str__(self):
        return self.source


def row(source, *inputs, **options):
    return Row(source, inputs, **options)
