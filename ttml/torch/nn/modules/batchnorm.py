"""Batch normalisation."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import filled, new_parameter, reset_to_identity

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _NormBase(Module):
    """A scale, a shift and running statistics for each channel. `momentum=None` averages all batches alike."""

    ranks: tuple[int, ...]  # that the input may have

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = (num_features,)
        self.weight = new_parameter(shape, device, dtype) if affine else None
        self.bias = new_parameter(shape, device, dtype) if affine and bias else None
        self.register_buffer("running_mean", filled(shape, device, dtype) if track_running_stats else None)
        self.register_buffer("running_var", filled(shape, device, dtype, 1.0) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", ttml.tensor(0) if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            reset_to_identity(self.running_var, self.running_mean)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_to_identity(self.weight, self.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if self.num_batches_tracked is not None:  # which early checkpoints lack
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self.ranks:
            ranks = " or ".join(map(str, self.ranks))
            raise ValueError(f"{type(self).__name__}: the input has shape {input.shape}; it must have rank {ranks}")


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.set_value(count.value + 1)
            momentum = 1 / count.item() if momentum is None else momentum
        training = self.training or mean is None
        return ttml.batch_norm(input, mean, variance, self.weight, self.bias, training, momentum or 0.0, self.eps)


class BatchNorm1d(_BatchNorm):
    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    ranks = (4,)


class BatchNorm3d(_BatchNorm):
    ranks = (5,)
