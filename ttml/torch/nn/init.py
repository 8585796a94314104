"""`torch.nn.init`: each function refills a tensor, unseen by the graph, and returns it."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import ttml
from ttml import Tensor
from ttml.device.runtime import dry
from ttml.init import calculate_gain as calculate_gain
from ttml.torch._adapting import adapted
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


def _initializer(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return adapted(ttml.no_grad()(function))


@_initializer
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return tensor.uniform_(a, b)


@_initializer
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return tensor.normal_(mean, std)


@_initializer
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


@_initializer
def eye_(tensor: Tensor) -> Tensor:
    rows, columns = tensor.shape
    return tensor.copy_(ttml.eye(rows, columns))


def _normal_tail(shape: Sequence[int], low: float, high: float) -> tuple[Tensor, Tensor]:
    """Draws for a standard normal within a narrow or distant interval, and which of them to reject.

    They come from an exponential that falls away from the end nearer zero, by Robert's method.
    """
    sign, near = (1, low) if low > -high else (-1, -high)
    rate = (near + math.hypot(near, 2)) / 2
    beyond = ttml.log1p(ttml.rand(*shape) * math.expm1(-rate * (high - low))) / -rate
    return sign * (near + beyond), ttml.rand(*shape) >= ttml.exp(-0.5 * (beyond + (near - rate)) ** 2)


@_initializer
def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Normal within [a, b]. Values that fall outside are drawn again."""
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: std {std} must be positive, and the lower end {a} not above the upper {b}")
    normal = NormalDist(mean, std)

    def draw() -> tuple[Tensor, Tensor]:
        if normal.cdf(b) - normal.cdf(a) < 0.05:  # too few would fall inside
            standard, rejected = _normal_tail(tensor.shape, normal.zscore(a), normal.zscore(b))
            return ttml.clamp(standard * std + mean, a, b), rejected
        values = ttml.zeros_like(tensor).normal_(mean, std)
        return values, (values < a) | (values > b)

    values, rejected = draw()
    while not dry.active() and ttml.any(rejected):
        others, rejected_again = draw()
        values, rejected = ttml.where(rejected, others, values), rejected & rejected_again
    return tensor.copy_(values)


@_initializer
def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Orthonormal rows, or columns if those are fewer, from the QR decomposition of normal values."""
    _calculate_fan_in_and_fan_out(tensor)
    drawn = ttml.randn(tensor.shape).flatten(1)
    is_wide = drawn.shape[0] < drawn.shape[1]
    q, r = ttml.qr(drawn.T if is_wide else drawn)
    q = q * (ttml.diagonal(r).sign() * gain)
    return tensor.copy_((q.T if is_wide else q).reshape(tensor.shape))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"init: shape {tensor.shape} has no fan in and fan out; give a tensor of rank 2 or more")
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"init: mode {mode!r} must be 'fan_in' or 'fan_out'")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode.lower()], 1))


def _uniform_with(std: float, tensor: Tensor, generator: Any) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator=generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return _uniform_with(_xavier_std(tensor, gain), tensor, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator=generator)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    return _uniform_with(_kaiming_std(tensor, a, mode, nonlinearity), tensor, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator=generator)


# PyTorch still has these older spellings.
uniform, normal, constant, eye, orthogonal = uniform_, normal_, constant_, eye_, orthogonal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
