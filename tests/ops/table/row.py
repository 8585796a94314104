"""The format of the op table, which drives the op tests, the comparison with PyTorch and the benchmark."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import ttml

SIZES = (0, 1, 31, 32, 33, 257)
SMALL, LARGE = (32, 64), (1024, 1024)


@dataclass(frozen=True)
class Input:
    """A tensor argument. Floats are drawn as float64, and take whichever dtype is under test."""

    draw: Callable[[np.random.Generator], np.ndarray]
    grad: bool = False


def floats(*shape, low=-2.0, high=2.0, grad=True):
    return Input(lambda rng: rng.uniform(low, high, shape), grad)


def positive(*shape):
    return floats(*shape, low=0.25, high=3.0)


def ints(*shape, low=0, high=10):
    return Input(lambda rng: rng.integers(low, high, shape, dtype=np.int32))


def mask(*shape):
    return Input(lambda rng: np.asarray(rng.random(shape) < 0.5))


def exactly(values):
    """These very values, with no gradient."""
    return Input(lambda rng: np.array(values))


def mapped(value, kind, function):
    """`value` with `function` applied to each `kind` in it, through lists, tuples and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(each, kind, function) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(each, kind, function) for each in value)
    return value


class Call:
    """The arguments of one call, with an `Input` wherever a tensor goes."""

    def __init__(self, *args, **keywords):
        self.args, self.keywords = args, keywords

    @functools.cached_property
    def inputs(self):
        found = []
        mapped((self.args, self.keywords), Input, found.append)
        return found

    def arrays(self):
        rng = np.random.default_rng(0)
        return [np.asarray(each.draw(rng)) for each in self.inputs]

    def bind(self, function, values):
        """`function` with these arguments, and `values` in place of the inputs."""
        remaining = iter(values)
        args, keywords = mapped((self.args, self.keywords), Input, lambda _: next(remaining))
        return functools.partial(function, *args, **keywords)


@dataclass(frozen=True)
class Bad:
    """A call that must raise `error`, with a message that matches `pattern`."""

    call: Call
    error: type[Exception]
    pattern: str


@dataclass(frozen=True)
class Row:
    """One op. `op`, `reference` and the peer all take the same arguments, and give one result or several.

    name       the op's path under `ttml`, such as "add" or "ops.binary.add".
    reference  NumPy alone, on float64, integer and boolean arrays. Gradients are checked against its differences.
    samples    calls to check. The first two also run in bfloat16.
    small      with `large`, the calls that the benchmark times.
    peer       given the `torch` module, returns the counterpart. By default `name` in `torch.nn.functional` or `torch`.
    adapter    what to call in place of the op itself: for seeding, or for arguments that the others cannot share.
    float32    whether float results are float32 whatever the inputs are, as reduced losses are.
    random     whether results are draws, to be compared by their quantiles.
    """

    name: str
    reference: Callable
    samples: Sequence[Call]
    small: Call
    large: Call
    bad: Sequence[Bad] = ()
    peer: Callable | None = None
    adapter: Callable | None = None
    float32: bool = False
    random: bool = False

    @property
    def op(self):
        return self.adapter or functools.reduce(getattr, self.name.split("."), ttml)

    def counterpart(self, torch):
        if self.peer:
            return self.peer(torch)
        return getattr(torch.nn.functional, self.name, None) or getattr(torch, self.name)
