"""Activations, with `inplace=`."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._dtypes import checked_dtype

__all__ = [
    "celu",
    "elu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "selu",
    "silu",
    "softmax",
    "softmin",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., 2017


def stored(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    """`result`, which with `inplace` is also what `input` becomes."""
    return input.update(result, "inplace=True") if inplace and result is not input else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else ttml.relu(input)


def relu_(input: Tensor) -> Tensor:
    return input.relu_()


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return stored(ttml.leaky_relu(input, negative_slope), input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return stored(ttml.elu(input, alpha), input, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return stored(ttml.relu(input) + ttml.expm1(input.clamp(None, 0) / alpha) * alpha, input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return stored(ttml.elu(input, SELU_ALPHA) * SELU_SCALE, input, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return stored(ttml.silu(input), input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return stored(ttml.mish(input), input, inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return stored(ttml.masked_fill(input, input <= threshold, value), input, inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    result = (
        ttml.hardtanh(input, min_val, max_val) if input.is_floating_point() else input.clamp(int(min_val), int(max_val))
    )
    return stored(result, input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return stored(ttml.hardsigmoid(input), input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return stored(ttml.hardswish(input), input, inplace)


def softsign(input: Tensor) -> Tensor:
    return input / (abs(input) + 1)


def tanhshrink(input: Tensor) -> Tensor:
    return input - ttml.tanh(input)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape(-1, *[1] * (input.ndim - 2)) if weight.numel() > 1 else weight.reshape(())
    return ttml.leaky_relu(input, slopes)  # type: ignore[arg-type]


def glu(input: Tensor, dim: int = -1) -> Tensor:
    if input.size(dim) % 2:
        raise ValueError(f"glu: dim {dim} of shape {input.shape} must have an even size")
    values, gates = ttml.chunk(input, 2, dim)
    return values * ttml.sigmoid(gates)


def _softmax_dim(input: Tensor, dim: int | None) -> int:
    """Without one, PyTorch guesses whether the first axis is a batch."""
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    return ttml.softmax(input, _softmax_dim(input, dim), checked_dtype(dtype))


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    return ttml.log_softmax(input, _softmax_dim(input, dim), checked_dtype(dtype))


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    return softmax(-input, dim, dtype=dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A relaxed draw. With `hard` it is one-hot, and keeps the relaxed one's gradient."""
    noise = -ttml.log(-ttml.log(ttml.clamp(ttml.rand(logits.shape), 1e-20, None)))
    soft = ttml.softmax((logits + noise) / tau, dim)
    if not hard:
        return soft
    return ttml.scatter(ttml.zeros_like(soft), dim, soft.argmax(dim, keepdim=True), 1.0) + (soft - soft.detach())


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, inplace=True)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    slope: Any = lower + (upper - lower) * (ttml.rand(input.shape, dtype=input.dtype) if training else 0.5)
    return stored(ttml.leaky_relu(input, slope), input, inplace)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return ttml.where(abs(input) <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return input - ttml.clamp(input, -lambd, lambd)
