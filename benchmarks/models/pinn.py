"""The network and the loss of examples/pinn.py, whose step takes three derivatives. One text for all frameworks."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Array = Any
Function = Callable[[Array], Array]

WIDTHS, WAVE = (1, 32, 32, 32, 1), 2 * math.pi


@dataclass(frozen=True)
class Spelling:
    """What the frameworks spell differently."""

    linear: Callable[[Array, Array, Array], Array]
    tanh: Function
    sin: Function
    mse_loss: Callable[[Array, Array], Array]
    curvature: Callable[[Function, Array], Array]  # the second derivative at each point

    @staticmethod
    def like_torch(library: Any, functional: Any) -> "Spelling":
        def curvature(function: Function, points: Array) -> Array:
            x = points.detach().requires_grad_()
            (slope,) = library.autograd.grad(function(x).sum(), x, create_graph=True)
            return library.autograd.grad(slope.sum(), x, create_graph=True)[0]

        return Spelling(functional.linear, library.tanh, library.sin, functional.mse_loss, curvature)


def parameter_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for number, (before, after) in enumerate(itertools.pairwise(WIDTHS)):
        shapes |= {f"{number}_weight": (after, before), f"{number}_bias": (after,)}
    return shapes


def loss(ops: Spelling, p: Mapping[str, Array], points: Array) -> Array:
    def solution(x: Array) -> Array:
        h = 4 * x - 2
        for number in range(len(WIDTHS) - 1):
            h = ops.linear(ops.tanh(h) if number else h, p[f"{number}_weight"], p[f"{number}_bias"])
        return x * (1 - x) * h

    return ops.mse_loss(ops.curvature(solution, points), -(WAVE**2) * ops.sin(WAVE * points))
