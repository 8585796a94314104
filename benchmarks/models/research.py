"""A language model written from small ops, with its own norm, attention and loss. It is one text for all frameworks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import RMS_EPSILON, Transformer

Array = Any


@dataclass(frozen=True)
class Spelling:
    """What the frameworks spell differently. The reductions run along the last axis and keep it."""

    exp: Callable[[Array], Array]
    log: Callable[[Array], Array]
    tanh: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    sum: Callable[[Array], Array]
    constant_max: Callable[[Array], Array]  # passes no gradient
    pick: Callable[[Array, Array], Array]  # one element of each row
    swap: Callable[[Array, int, int], Array]

    @staticmethod
    def like_torch(library: Any) -> "Spelling":
        return Spelling(
            library.exp,
            library.log,
            library.tanh,
            library.sqrt,
            sum=lambda x: x.sum(dim=-1, keepdim=True),
            constant_max=lambda x: x.detach().amax(dim=-1, keepdim=True),
            pick=lambda x, index: x.gather(-1, index),
            swap=library.transpose,
        )


def parameter_shapes(size: Transformer) -> dict[str, tuple[int, ...]]:
    width = size.width
    block = dict.fromkeys(("query", "key", "value", "out"), (width, width))
    block |= {"up": (width, 4 * width), "down": (4 * width, width), "attention_gamma": (width,), "mlp_gamma": (width,)}
    shapes = {f"{number}_{name}": shape for number in range(size.blocks) for name, shape in block.items()}
    tables = {"tokens": (size.vocabulary, width), "positions": (size.context, width)}
    return shapes | tables | {"gamma": (width,), "head": (width, size.vocabulary)}


def causal_bias(size: Transformer) -> NDArray[np.float32]:
    return np.triu(np.full((size.context, size.context), -1e4, np.float32), 1)


def loss(ops: Spelling, size: Transformer, p: Mapping[str, Array], bias: Array, ids: Array, targets: Array) -> Array:
    batch, context = ids.shape

    def norm(x: Array, gamma: Array) -> Array:
        return x / ops.sqrt(ops.sum(x * x) / size.width + RMS_EPSILON) * gamma

    def heads(x: Array) -> Array:
        return ops.swap(x.reshape((batch, context, size.heads, size.head_size)), 1, 2)

    x = p["tokens"][ids] + p["positions"]
    for n in range(size.blocks):
        h = norm(x, p[f"{n}_attention_gamma"])
        q, k, v = (heads(h @ p[f"{n}_{name}"]) for name in ("query", "key", "value"))
        scores = q @ ops.swap(k, 2, 3) * size.head_size**-0.5 + bias
        powers = ops.exp(scores - ops.constant_max(scores))
        attended = powers / ops.sum(powers) @ v
        x = x + ops.swap(attended, 1, 2).reshape((batch, context, size.width)) @ p[f"{n}_out"]
        h = norm(x, p[f"{n}_mlp_gamma"]) @ p[f"{n}_up"]
        x = x + h * (0.5 + 0.5 * ops.tanh(0.851 * h)) @ p[f"{n}_down"]
    logits = norm(x, p["gamma"]) @ p["head"]
    logits = logits - ops.constant_max(logits)
    return (ops.log(ops.sum(ops.exp(logits))) - ops.pick(logits, targets.reshape((batch, context, 1)))).mean()
