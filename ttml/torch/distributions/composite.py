"""Distributions that are made of others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.torch.distributions.continuous import Normal
from ttml.torch.distributions.discrete import Categorical
from ttml.torch.distributions.distribution import Distribution
from ttml.torch.distributions.transforms import ComposeTransform, ExpTransform, Transform
from ttml.torch.distributions.utils import _sum_rightmost

__all__ = ["Independent", "LogNormal", "MixtureSameFamily", "TransformedDistribution"]


class Independent(Distribution):
    """The last batch axes of a distribution become part of its event, so their log probabilities add up."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        batch, shape = base_distribution.batch_shape, base_distribution._extended_shape()
        if (kept := len(batch) - reinterpreted_batch_ndims) < 0:
            raise ValueError(f"Independent: batch shape {batch} has fewer than {reinterpreted_batch_ndims} axes")
        self.has_rsample, self.support = base_distribution.has_rsample, base_distribution.support
        super().__init__(shape[:kept], shape[kept:], validate_args)

    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class TransformedDistribution(Distribution):
    """Samples of a distribution, passed through transforms that keep their shape."""

    def __init__(self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None) -> None:
        self.transforms: list[Transform] = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if (missing := ComposeTransform(self.transforms).event_dim - len(base_distribution.event_shape)) > 0:
            base_distribution = Independent(base_distribution, missing)
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.support = self.transforms[-1].codomain if self.transforms else None
        super().__init__(base_distribution.batch_shape, base_distribution.event_shape, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        with ttml.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        stretch: Any = 0.0
        for each in reversed(self.transforms):
            value, after = each.inv(value), value
            stretch += _sum_rightmost(each.log_abs_det_jacobian(value, after), len(self.event_shape) - each.event_dim)
        return ttml.sub(self.base_dist.log_prob(value), stretch)


class LogNormal(TransformedDistribution):
    base_dist: Normal

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)
        self.loc, self.scale = self.base_dist.loc, self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return ttml.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Tensor:
        return ttml.expm1(self.scale**2) * self.mean**2

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class MixtureSameFamily(Distribution):
    """A categorical choice among the components that lie along the last batch axis of another distribution."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        weights, components = mixture_distribution.logits.shape, component_distribution.batch_shape
        if components[-1:] != weights[-1:] or np.broadcast_shapes(weights, components) != components:
            raise ValueError(f"MixtureSameFamily: weights of shape {weights} do not fit components of {components}")
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)
        self._axis = -1 - len(self.event_shape)  # of the components

    def _weighted(self, values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights.reshape(*weights.shape, *[1] * len(self.event_shape))).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._weighted(self.component_distribution.mean, self.mixture_distribution.probs)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        spreads = parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2
        return self._weighted(spreads, self.mixture_distribution.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        places = chosen.reshape(*chosen.shape, *[1] * -self._axis).expand(*chosen.shape, 1, *self.event_shape)
        return ttml.gather(self.component_distribution.sample(sample_shape), self._axis, places).squeeze(self._axis)

    def log_prob(self, x: Tensor) -> Tensor:
        by_component = self.component_distribution.log_prob(x.unsqueeze(self._axis))
        return ttml.logsumexp(by_component + self.mixture_distribution.logits, -1)
