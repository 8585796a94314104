"""The base class."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import ttml
from ttml import Tensor
from ttml.device import Shape
from ttml.device.ops.transfer import to_numpy
from ttml.device.runtime.context import current_device
from ttml.torch.distributions.constraints import Constraint


class Distribution:
    """A batch of distributions over events. A sample has shape `sample_shape + batch_shape + event_shape`."""

    arg_constraints: Mapping[str, Constraint] = MappingProxyType({})
    support: Any = None
    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Shape(batch_shape), Shape(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items():
            if name in vars(self):
                self._check(name, vars(self)[name], constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _check(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if self._validate_args and not current_device.dry and not constraint.check(to_numpy(value.value)).all():
            raise ValueError(f"{type(self).__name__}: the values of {name} must be {constraint}, but are\n{value}")

    def _validate_sample(self, value: Tensor) -> None:
        if self._validate_args and (support := self.support) is not None:
            self._check("the sample", value, support)

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return self._event_shape

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return Shape((*sample_shape, *self._batch_shape, *self._event_shape))

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, broadcast to a larger batch."""
        expanded, rank = copy.copy(self), len(self._batch_shape)
        for name, member in vars(self).items():
            if isinstance(member, Tensor):
                setattr(expanded, name, member.expand(*batch_shape, *member.shape[rank:]))
            elif isinstance(member, Distribution):
                setattr(expanded, name, member.expand((*batch_shape, *member.batch_shape[rank:])))
        expanded._batch_shape = Shape(batch_shape)
        return expanded

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"ttml's {type(self).__name__} has no {what}")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with ttml.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        raise self._lacks("rsample; use sample() and the gradient of log_prob")

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return ttml.exp(self.entropy())

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return ttml.sqrt(self.variance)

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [f"{name}: {each.item() if each.numel() == 1 else each.shape}" for name, each in given.items()]
        return f"{type(self).__name__}({', '.join(shown)})"
