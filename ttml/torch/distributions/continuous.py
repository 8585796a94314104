"""Distributions over real numbers and vectors of them."""

# ruff: noqa: RUF012

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.torch.distributions import constraints
from ttml.torch.distributions.distribution import Distribution
from ttml.torch.distributions.utils import broadcast_all, clamp_probs, lazy_property

__all__ = [
    "Beta",
    "Cauchy",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "Gumbel",
    "Laplace",
    "MultivariateNormal",
    "Normal",
    "Uniform",
]

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_TINY = float(np.finfo(np.float32).tiny)


class _LocationScale(Distribution):
    """`loc + scale * z`. A subclass describes z: its log density, its cdf and the inverse, and three numbers."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _mean: float
    _variance: float
    _entropy: float
    _log_density: Any
    _cdf: Any
    _icdf: Any

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + self._mean * self.scale if self._mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._variance * self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(clamp_probs(ttml.rand(self._extended_shape(sample_shape))))

    def log_prob(self, value: Tensor) -> Any:
        self._validate_sample(value)
        return self._log_density((value - self.loc) / self.scale) - ttml.log(self.scale)

    def cdf(self, value: Tensor) -> Any:
        return self._cdf((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return ttml.addcmul(self.loc, self.scale, self._icdf(value))

    def entropy(self) -> Tensor:
        return ttml.log(self.scale) + self._entropy


class Normal(_LocationScale):
    _mean, _variance, _entropy = 0, 1, 0.5 + _LOG_ROOT_TAU
    _log_density = staticmethod(lambda z: -0.5 * z**2 - _LOG_ROOT_TAU)
    _cdf = staticmethod(lambda z: 0.5 * ttml.erfc(z * -math.sqrt(0.5)))
    _icdf = staticmethod(lambda p: ttml.erfinv(2 * p - 1) * math.sqrt(2))

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ttml.addcmul(self.loc, self.scale, ttml.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype))


class Laplace(_LocationScale):
    _mean, _variance, _entropy = 0, 2, 1 + math.log(2)
    _log_density = staticmethod(lambda z: -math.log(2) - abs(z))
    _cdf = staticmethod(lambda z: 0.5 - 0.5 * z.sign() * ttml.expm1(-abs(z)))
    _icdf = staticmethod(lambda p: (0.5 - p).sign() * ttml.log1p(-abs(2 * p - 1)))


class Gumbel(_LocationScale):
    _mean, _variance, _entropy = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma
    _log_density = staticmethod(lambda z: -z - ttml.exp(-z))
    _cdf = staticmethod(lambda z: ttml.exp(-ttml.exp(-z)))
    _icdf = staticmethod(lambda p: -ttml.log(-ttml.log(p)))


class Cauchy(_LocationScale):
    _mean, _variance, _entropy = math.nan, math.inf, math.log(4 * math.pi)
    _log_density = staticmethod(lambda z: -math.log(math.pi) - ttml.log1p(z**2))
    _cdf = staticmethod(lambda z: ttml.atan(z) / math.pi + 0.5)
    _icdf = staticmethod(lambda p: ttml.tan(math.pi * (p - 0.5)))


class Uniform(Distribution):
    arg_constraints = {"low": constraints.real, "high": constraints.real}
    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._check("high - low", self.high - self.low, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(ttml.rand(self._extended_shape(sample_shape), dtype=self.low.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check("(sample - low) / (high - low)", self._share(value), constraints.unit_interval)
        return ttml.where((self.low <= value) & (value < self.high), 0.0, -math.inf) - self.entropy()

    def _share(self, value: Tensor) -> Tensor:
        return (value - self.low) / (self.high - self.low)

    def cdf(self, value: Tensor) -> Tensor:
        return ttml.clamp(self._share(value), 0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return ttml.addcmul(self.low, self.high - self.low, value)

    def entropy(self) -> Tensor:
        return ttml.log(self.high - self.low)


class Gamma(Distribution):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = ttml.standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return ttml.clamp(standard / self.rate, _TINY)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        shape, rate = self.concentration, self.rate
        return ttml.xlogy(shape, rate) + ttml.xlogy(shape - 1, value) - rate * value - ttml.lgamma(shape)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - ttml.log(self.rate) + ttml.lgamma(shape) + (1 - shape) * ttml.digamma(shape)


class Exponential(Gamma):
    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        super().__init__(1.0, rate, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(ttml.rand(self._extended_shape(sample_shape)))

    def cdf(self, value: Tensor) -> Tensor:
        return -ttml.expm1(-self.rate * value)

    def icdf(self, value: Tensor) -> Tensor:
        return -ttml.log1p(-value) / self.rate


class Dirichlet(Distribution):
    arg_constraints = {"concentration": constraints.positive}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration is one number; give one for each category")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Normalised gamma draws, kept as logarithms, since those of a small concentration underflow."""
        shape, concentration = self._extended_shape(sample_shape), self.concentration
        boosted = ttml.standard_gamma((concentration + 1).expand(shape))
        shares = ttml.softmax(ttml.log(boosted) + ttml.log1p(-ttml.rand(shape)) / concentration, -1)
        return ttml.clamp(shares, _TINY, 1 - 2.0**-24)

    def _log_normalizer(self) -> Tensor:
        return ttml.lgamma(self.concentration).sum(-1) - ttml.lgamma(self.concentration.sum(-1))

    def _expected_logs(self) -> Tensor:
        return ttml.digamma(self.concentration) - ttml.digamma(self.concentration.sum(-1, True))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ttml.xlogy(self.concentration - 1, value).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._expected_logs()).sum(-1)


class Beta(Distribution):
    """The first share of a Dirichlet over two."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(ttml.stack(both, -1), validate_args=False)
        super().__init__(both[0].shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(ttml.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class MultivariateNormal(Distribution):
    arg_constraints = {"loc": constraints.real_vector}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [each for each in (covariance_matrix, precision_matrix, scale_tril) if each is not None]
        if len(given) != 1 or not loc.ndim or given[0].shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: for a loc of shape {loc.shape}, give one square matrix of its last size, as "
                "covariance_matrix, precision_matrix or scale_tril"
            )
        if scale_tril is None:
            scale_tril = ttml.cholesky(given[0] if precision_matrix is None else ttml.inverse(precision_matrix))
        batch, size = np.broadcast_shapes(loc.shape[:-1], scale_tril.shape[:-2]), loc.shape[-1]
        self.loc, self.scale_tril = loc.expand(*batch, size), scale_tril.expand(*batch, size, size)
        self._whitening = ttml.inverse(ttml.tril(scale_tril)).expand(*batch, size, size)
        super().__init__(batch, (size,), validate_args)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return ttml.matmul(self.scale_tril, self.scale_tril, transpose_b=True)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return ttml.matmul(self._whitening, self._whitening, transpose_a=True)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return (self.scale_tril**2).sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + (self.scale_tril @ ttml.randn(*self._extended_shape(sample_shape), 1))[..., 0]

    def _log_scale(self) -> Tensor:
        return ttml.log(ttml.diagonal(self.scale_tril, 0, -2, -1)).sum(-1)

    def _distance(self, value: Tensor) -> Tensor:
        """Mahalanobis's, squared."""
        return ((self._whitening @ (value - self.loc)[..., None]) ** 2).sum((-2, -1))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -0.5 * self._distance(value) - self._log_scale() - self.event_shape[0] * _LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self._log_scale() + self.event_shape[0] * Normal._entropy
