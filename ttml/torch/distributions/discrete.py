"""Distributions over classes and counts."""

# ruff: noqa: RUF012

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.device.ops.transfer import extremes
from ttml.device.runtime.context import current_device
from ttml.torch.distributions import constraints
from ttml.torch.distributions.distribution import Distribution
from ttml.torch.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits

__all__ = ["Bernoulli", "Categorical", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Poisson"]


class _Odds(Distribution):
    """Given by `probs` or by `logits`. The other is worked out when it is first read."""

    is_binary = False

    def _given(self, probs: Any, logits: Any) -> Tensor:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, and not both")
        given = logits if probs is None else probs
        return given if isinstance(given, Tensor) else broadcast_all(given)[0]

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self.is_binary)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self.is_binary)


class Bernoulli(_Odds):
    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    is_binary = True

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        vars(self)["logits" if probs is None else "probs"] = given = self._given(probs, logits)
        super().__init__(given.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return ttml.where(self.probs == 0.5, math.nan, (self.probs > 0.5).float())

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (ttml.rand(self._extended_shape(sample_shape)) < self.probs).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -ttml.binary_cross_entropy_with_logits(*broadcast_all(self.logits, value), reduction="none")

    def entropy(self) -> Tensor:
        return ttml.softplus(self.logits) - self.logits * self.probs


class Categorical(_Odds):
    """The classes lie along the last axis. `probs` need not sum to one."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _drawn: ttml.device.Tensor | None = None  # the latest sample, which needs no check

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        given = self._given(probs, logits).float()
        if not given.ndim:
            raise ValueError(f"{type(self).__name__}: got one number; give one for each class")
        if probs is None:
            self.logits = ttml.log_softmax(given, -1)
        else:
            self.probs = given / ttml.sum(given, -1, True)
        *batch, self._num_events = given.shape
        super().__init__(batch, (), validate_args)

    def _check(self, name: str, value: Tensor, constraint: constraints.Constraint) -> None:
        """Shares that were just divided by their sum need no more than to be positive, which is quicker to see."""
        is_checked = self._validate_args and not current_device.dry
        if is_checked and not (name == "probs" and min(extremes(value.value.stored()), default=0) > 0):
            super()._check(name, value, constraint)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs if self.probs.ndim == 2 else self.probs.reshape(-1, self._num_events)
        drawn = ttml.multinomial(rows, math.prod(sample_shape), replacement=True)
        classes = ttml.reshape(drawn.T if sample_shape else drawn, shape=(*sample_shape, *self._batch_shape))
        self._drawn = classes.value
        return classes

    def log_prob(self, value: Tensor) -> Tensor:
        if value.value is not self._drawn:
            self._validate_sample(value)
        return self._log_prob(value.long())

    def _log_prob(self, classes: Tensor) -> Tensor:
        logits = self.logits
        if classes.shape != self.batch_shape:
            shape = np.broadcast_shapes(classes.shape, self.batch_shape)
            classes, logits = classes.expand(shape), logits.expand(*shape, -1)
        return ttml.squeeze(ttml.gather(logits, -1, ttml.unsqueeze(classes, -1)), -1)

    def entropy(self) -> Tensor:
        return -(ttml.nan_to_num(self.logits, math.nan) * self.probs).sum(-1)  # a class may be masked by -inf


class OneHotCategorical(Categorical):
    support: Any = constraints.one_hot

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)
        self._event_shape = ttml.device.Shape((self._num_events,))

    def _encoded(self, classes: Tensor) -> Tensor:
        return ttml.one_hot(classes, self._num_events).float()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(super().mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encoded(super().sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_prob(value.argmax(-1))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Poisson(Distribution):
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ttml.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ttml.xlogy(value, self.rate) - self.rate - ttml.lgamma(value + 1)
