"""Normalisation along the last axis: layer norm, and RMS norm, which leaves the mean in."""

import itertools
from collections.abc import Sequence

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.ops.layer_checks import require_floats, require_vectors, spec_of
from ttml.device.ops.views import regroup
from ttml.device.runtime.kernel import Kernel
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec


def _standardize(x: Block, epsilon: Block, centred: bool) -> tuple[Block, Block]:
    x = x - x.mean(axis=-1, keepdims=True) if centred else x
    inverse_deviation = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)
    return x * inverse_deviation, inverse_deviation


def scale_and_shift(x: Block, gamma: Block, beta: Block) -> Block:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta


def _forward(x: Block, gamma: Block, beta: Block, epsilon: Block, *, centred: bool) -> Block:
    return scale_and_shift(_standardize(x, epsilon, centred)[0], gamma, beta)


def _backward(grad: Block, x: Block, gamma: Block, epsilon: Block, *, centred: bool, wanted: Sequence[bool]) -> Block:
    normal, inverse_deviation = _standardize(x, epsilon, centred)
    scaled = grad if gamma is None else grad * gamma
    drift = normal * (scaled * normal).mean(axis=-1, keepdims=True)
    drift = drift + scaled.mean(axis=-1, keepdims=True) if centred else drift
    gradients = (scaled - drift) * inverse_deviation, (grad * normal).sum(axis=0), grad.sum(axis=0)
    return tuple(itertools.compress(gradients, wanted))


_NAMES = {True: "layernorm", False: "rmsnorm"}
FORWARD = {centred: Kernel(_forward, name) for centred, name in _NAMES.items()}
_BACKWARD = {centred: Kernel(_backward, f"{name}_backward") for centred, name in _NAMES.items()}


@planner
def _check(op: str, x: Spec, gamma: Spec | None, beta: Spec | None, epsilon: float) -> None:
    if not x.shape:
        raise ValueError(f"{op}: the input is a scalar; it needs an axis to normalise")
    if not epsilon >= 0:
        raise ValueError(f"{op}: epsilon is {epsilon}; it must be zero or more")
    require_floats(op, input=x)
    require_vectors(op, x.shape[-1], weight=gamma, bias=beta)


def normalize(x: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool) -> Tensor:
    """The result has the shape and dtype of `x`."""
    spec = x.spec
    _check(_NAMES[centred], spec, spec_of(gamma), spec_of(beta), epsilon)
    y = FORWARD[centred](x, gamma, beta, epsilon, centred=centred, dtype=spec.dtype)
    return y if y.spec.shape == spec.shape else regroup(y, spec.shape)


def normalize_backward(
    grad: Tensor, x: Tensor, gamma: Tensor | None, epsilon: float, centred: bool, wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    """The gradients of x, gamma and beta, with None for those not `wanted`."""
    results = iter(_BACKWARD[centred].several(grad, x, gamma, epsilon, centred=centred, wanted=wanted))
    return [next(results) if needed else None for needed in wanted]
