"""Invertible maps, for `TransformedDistribution`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.distributions import constraints
from ttml.torch.distributions.utils import _sum_rightmost, broadcast_all, clamp_probs

__all__ = ["AffineTransform", "ComposeTransform", "ExpTransform", "SigmoidTransform", "TanhTransform", "Transform"]


class Transform:
    """Write `_call`, `_inverse` and `log_abs_det_jacobian`. With `cache_size=1` it inverts its last result exactly."""

    bijective = True
    domain = codomain = constraints.real

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size is {cache_size}; give 0 or 1")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        return self.domain.event_dim

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def __call__(self, x: Tensor) -> Any:
        return self._cached_x_y[1] if x is self._cached_x_y[0] else self._remembered(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Any:
        return self._cached_x_y[0] if y is self._cached_x_y[1] else self._remembered(self._inverse(y), y)[0]

    @property
    def inv(self) -> "Transform":
        return _Inverse(self)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self.forward, self.domain, self.codomain = forward, forward.codomain, forward.domain

    def _call(self, x: Tensor) -> Any:
        return self.forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Any:
        return self.forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.forward.log_abs_det_jacobian(y, x)


class ComposeTransform(Transform):
    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = list(parts)
        self.domain = self.codomain = constraints.real._replace(event_dim=max([0, *(t.event_dim for t in parts)]))

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, part: part(x), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda y, part: part.inv(y), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = _sum_rightmost(ttml.zeros_like(x), self.event_dim)
        for part in self.parts:
            x, before = part(x), x
            total = total + _sum_rightmost(part.log_abs_det_jacobian(before, x), self.event_dim - part.event_dim)
        return total


class AffineTransform(Transform):
    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.real._replace(event_dim=event_dim)

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(ttml.log(abs(broadcast_all(self.scale, x)[0])), self.event_dim)


class ExpTransform(Transform):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return ttml.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ttml.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return clamp_probs(ttml.sigmoid(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return ttml.logit(clamp_probs(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ttml.logsigmoid(x) + ttml.logsigmoid(-x)


class TanhTransform(Transform):
    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return ttml.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ttml.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log(1 - tanh(x)^2), in a form that stays finite."""
        return 2 * (math.log(2) - ttml.logaddexp(x, -x))
