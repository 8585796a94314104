"""tt-train's own kernels, rounded where their source passes a value through a bfloat16 buffer or the matrix engine.

ttnn lacks these kernels, so there are no vectors to check them against. They work in a float32 DST, where the vector
unit's functions are accurate. Sums are taken in float32 here; the card first gathers them in a tile's 32 columns.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ttml.device.numerics.dtypes import Block
from ttml.device.numerics.hardware import Arch, elementwise, functions
from ttml.device.numerics.rounding import as_the_card_packs as packed
from ttml.device.numerics.rounding import to_tf32, toward_zero


def _total(x: Block) -> Block:
    return x.sum(axis=-1, keepdims=True)


def _mean(x: Block) -> Block:
    """1 / n reaches a kernel as a bfloat16, cut and not rounded."""
    return _total(x) * toward_zero(np.ones_like(_total(x)) / x.shape[-1])


def _deviation(x: Block, epsilon: Block) -> Block:
    return np.sqrt(_mean(x * x) + toward_zero(epsilon.astype(np.float32)))


def _standardized(x: Block, epsilon: Block) -> tuple[Block, Block]:
    mean = packed(_mean(x))
    inverse = packed(1 / _deviation(x - mean, epsilon))
    return packed(elementwise.wide_add(x, -mean) * inverse), inverse


def norm(x: Block, gamma: Block, beta: Block, epsilon: Block, *, centred: bool) -> Block:
    """Layer norm scales last, and RMS norm first."""
    y = _standardized(x, epsilon)[0] if centred else x
    y = y if gamma is None else packed(y * gamma)
    y = y if centred else packed(y * to_tf32(1 / to_tf32(_deviation(x, epsilon))))
    return y if beta is None else elementwise.add(y, beta)


def norm_backward(
    grad: Block, x: Block, gamma: Block, epsilon: Block, *, centred: bool, wanted: Sequence[bool]
) -> Block:
    """The terms of gamma's gradient are a bfloat16 tensor before they are summed."""
    scaled = grad if gamma is None else grad * gamma
    if centred:
        normal, inverse = _standardized(x, epsilon)
        drift = to_tf32(_mean(scaled)) + normal * to_tf32(_mean(scaled * normal))
    else:
        inverse = packed(1 / packed(_deviation(x, epsilon)))
        normal = x * inverse
        drift = normal * _mean(scaled * normal)
    gradients = (scaled - drift) * inverse, packed(grad * normal).sum(axis=0), grad.sum(axis=0)
    return tuple(itertools.compress(gradients, wanted))


def _sigmoid_and_silu_slope(x: Block) -> tuple[Block, Block]:
    sigmoid = packed(1 / (1 + np.exp(-x)))
    return sigmoid, packed(sigmoid * packed(x * packed(1 - sigmoid) + 1))


def silu_backward(grad: Block, x: Block) -> Block:
    return grad * _sigmoid_and_silu_slope(x)[1]


def swiglu_gate_backward(grad: Block, gate: Block, up: Block) -> tuple[Block, Block]:
    sigmoid, slope = _sigmoid_and_silu_slope(gate)
    return packed(up * grad) * slope, packed(gate * sigmoid) * grad


def cross_entropy(highest: Block, log_total: Block, right: Block) -> Block:
    """A row's loss, from its highest logit, the log-sum-exp above that, and the right class's logit."""
    return packed(elementwise.wide_add(highest, packed(log_total)) - right)


def cross_entropy_backward(
    grad: Block, logits: Block, highest: Block, hit: Block, scale: Block, *, arch: Arch
) -> Block:
    """The right class's one is subtracted from a probability that is rounded already, and the difference is cut."""
    inverse_total = to_tf32(1 / _total(np.exp(logits - highest)))
    shares = packed(np.exp(elementwise.wide_add(logits, -highest)) * inverse_total * scale)
    return elementwise.vector_multiply(np.where(hit, toward_zero(shares - scale), shares), grad, arch=arch)


def attention_scores(products: Block, scale: Block, *, arch: Arch) -> Block:
    """Wormhole's kernel takes the scale as a bfloat16."""
    scale = scale.astype(np.float32)
    return to_tf32(products) * (toward_zero(scale) if arch is Arch.WORMHOLE_B0 else scale)


def attention_exp(x: Block, *, arch: Arch) -> Block:
    """Blackhole's kernel uses the approximation that is meant for bfloat16, and does not round it."""
    return np.exp(x) if arch is Arch.WORMHOLE_B0 else functions.exp(x, arch=arch)
