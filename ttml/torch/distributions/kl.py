"""Kullback-Leibler divergences that have a closed form."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.distributions.composite import Independent, LogNormal
from ttml.torch.distributions.continuous import Beta, Dirichlet, Gamma, Laplace, MultivariateNormal, Normal, Uniform
from ttml.torch.distributions.discrete import Bernoulli, Categorical, Poisson
from ttml.torch.distributions.distribution import Distribution
from ttml.torch.distributions.utils import _sum_rightmost

Divergence = Callable[[Any, Any], Tensor]

_REGISTERED: dict[tuple[type, type], Divergence] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Divergence], Divergence]:
    """Decorates the function that `kl_divergence` calls for these classes and their subclasses."""

    def register(function: Divergence) -> Divergence:
        _REGISTERED[type_p, type_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _REGISTERED:
            return _REGISTERED[pair](p, q)
    raise NotImplementedError(f"ttml has no KL({type(p).__name__} || {type(q).__name__}); add it with register_kl")


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (ratio**2 + ((p.loc - q.loc) / q.scale) ** 2 - 1) - ttml.log(ratio)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    trace = ((q._whitening @ p.scale_tril) ** 2).sum((-2, -1))
    return 0.5 * (trace + q._distance(p.loc) - p.event_shape[0]) + q._log_scale() - p._log_scale()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * ttml.exp(-gap / p.scale) + gap / q.scale - ttml.log(ratio) - 1


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return ttml.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


def _expectation(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """Each outcome's term: none if p rules it out, and otherwise infinite if q does."""
    return ttml.where(p == 0, 0.0, ttml.where(q == 0, math.inf, p * ttml.where(p * q == 0, 0.0, log_ratio)))


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _expectation(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _expectation(p.probs, q.probs, ttml.logsigmoid(p.logits) - ttml.logsigmoid(q.logits))
    return ones + _expectation(1 - p.probs, 1 - q.probs, ttml.logsigmoid(-p.logits) - ttml.logsigmoid(-q.logits))


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return ttml.xlogy(p.rate, p.rate / q.rate) + q.rate - p.rate


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * ttml.digamma(a) + ttml.lgamma(b) - ttml.lgamma(a) - b * ttml.log(ratio) + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    gap = ((p.concentration - q.concentration) * p._expected_logs()).sum(-1)
    return gap + q._log_normalizer() - p._log_normalizer()


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise ValueError(f"kl_divergence: events of shapes {p.event_shape} and {q.event_shape} must have one rank")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
