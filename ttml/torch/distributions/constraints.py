"""The values that a parameter or a sample may take. `check` works on Tensors and on NumPy's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Constraint(NamedTuple):
    description: str
    check: Callable[[Any], Any]
    event_dim: int = 0

    def __repr__(self) -> str:
        return self.description


def interval(lower_bound: float, upper_bound: float) -> Constraint:
    return Constraint(f"from {lower_bound} to {upper_bound}", lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    within = interval(lower_bound, upper_bound)
    return Constraint(f"whole, {within}", lambda x: within.check(x) & (x % 1 == 0))


def greater_than(lower_bound: float) -> Constraint:
    return Constraint(f"above {lower_bound}", lambda x: x > lower_bound)


real = Constraint("numbers, not NaN", lambda x: x == x)
real_vector = real._replace(event_dim=1)
positive, unit_interval, boolean = greater_than(0), interval(0, 1), integer_interval(0, 1)
nonnegative = Constraint("zero or more", lambda x: x >= 0)
nonnegative_integer = Constraint("whole, and zero or more", lambda x: (x >= 0) & (x % 1 == 0))
simplex = Constraint("zero or more, with a sum of 1", lambda x: (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < 1e-5), 1)
one_hot = Constraint("one 1 among zeros", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1)
