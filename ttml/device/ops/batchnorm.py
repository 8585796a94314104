"""Batch normalisation of [N, C, ...], in whichever order the host holds it. Statistics are float32."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.layer_checks import require_floats, require_vectors
from ttml.device.ops.norms import scale_and_shift
from ttml.device.ops.views import permute, regroup
from ttml.device.runtime.kernel import Kernel
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, memory_order


class Channels(NamedTuple):
    """Shows tensors to the kernels with contiguous rows: as [C, N, rest] if `planar`, and otherwise [N, rest, C]."""

    shape: Sizes
    flat: Sizes  # [N, C, rest]
    planar: bool

    @property
    def samples(self) -> int:
        return self.flat[0] * self.flat[2]

    def rows(self, tensor: Tensor) -> Tensor:
        return permute(regroup(tensor, self.flat), (1, 0, 2) if self.planar else (0, 2, 1))

    def restored(self, rows: Tensor) -> Tensor:
        return regroup(permute(rows, (1, 0, 2) if self.planar else (0, 2, 1)), self.shape)

    def vectors(self, *tensors: Tensor | None) -> list[Tensor | None]:
        shape = (self.flat[1], 1, 1) if self.planar else (self.flat[1],)
        return [tensor and regroup(tensor, shape) for tensor in tensors]

    def sums(self, kernel: Kernel, *operands: Tensor | float | None) -> list[Tensor]:
        results = kernel.several(*operands, planar=self.planar, groups=int(self.planar), dtype=FLOAT32)
        return [regroup(result, self.flat[1:2]) for result in results]


class Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor
    inverse_deviation: Tensor


@planner
def plan_channels(x: Spec, vectors: tuple[Spec | None, ...], training: bool, epsilon: float) -> Channels:
    """`vectors` are the running mean and variance, the weight and the bias."""
    if len(x.shape) < 2:
        raise ValueError(f"batch_norm: the input has shape {x.shape}; it must be [N, C, ...]")
    batch, channels, *rest = x.shape
    require_floats("batch_norm", input=x)
    names = ("running_mean", "running_var", "weight", "bias")
    require_vectors("batch_norm", channels, **dict(zip(names, vectors, strict=True)))
    if (vectors[0] is None) != (vectors[1] is None) or not (training or vectors[0]):
        raise ValueError("batch_norm: give both running_mean and running_var, or neither and training=True")
    if not epsilon >= 0:
        raise ValueError(f"batch_norm: eps is {epsilon}; it must be zero or more")
    flat = (batch, channels, math.prod(rest))
    if training and batch * flat[2] == 1:
        raise ValueError(f"batch_norm: shape {x.shape} has one value for each channel; train on a larger batch")
    return Channels(x.shape, flat, planar=flat[2] != 1 and memory_order(x.strides)[-1] != 1)


def _total(x: Block, planar: bool) -> Block:
    return (x.sum(axis=-1, keepdims=True) if planar else x).sum(axis=0)


@Kernel
def _batch_mean(x: Block, samples: Block, *, planar: bool) -> Block:
    return _total(x, planar) / samples


@Kernel
def _inverse_deviation(variance: Block, epsilon: Block) -> Block:
    return 1 / np.sqrt(variance + epsilon)


@Kernel
def _batch_variance(x: Block, mean: Block, samples: Block, epsilon: Block, *, planar: bool) -> tuple[Block, Block]:
    variance = _total(np.square(x - mean), planar) / samples
    return variance, _inverse_deviation.function(variance, epsilon)


def batch_statistics(x: Tensor, channels: Channels, epsilon: float) -> Statistics:
    rows, samples = channels.rows(x), max(channels.samples, 1)
    (mean,) = channels.sums(_batch_mean, rows, samples)
    return Statistics(mean, *channels.sums(_batch_variance, rows, *channels.vectors(mean), samples, epsilon))


def running_statistics(mean: Tensor, variance: Tensor, epsilon: float) -> Statistics:
    return Statistics(mean, variance, _inverse_deviation(variance, epsilon, dtype=FLOAT32))


@Kernel
def running_average(old: Block, new: Block, correction: Block, momentum: Block) -> Block:
    return old * (1 - momentum) + new * (correction * momentum)


@Kernel
def _batch_norm(x: Block, mean: Block, inverse_deviation: Block, gamma: Block, beta: Block) -> Block:
    return scale_and_shift((x - mean) * inverse_deviation, gamma, beta)


def batch_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, channels: Channels, stats: Statistics) -> Tensor:
    vectors = channels.vectors(stats.mean, stats.inverse_deviation, gamma, beta)
    return channels.restored(_batch_norm(channels.rows(x), *vectors, dtype=x.dtype))


@Kernel
def _batch_norm_sums(grad: Block, x: Block, mean: Block, inverse_deviation: Block, *, planar: bool) -> Block:
    return _total(grad * (x - mean) * inverse_deviation, planar), _total(grad, planar)


@Kernel
def _batch_norm_backward(
    grad: Block, x: Block, mean: Block, inverse: Block, gamma: Block, gamma_sum: Block, beta_sum: Block, share: Block
) -> Block:
    if share is not None:  # the statistics came from x too
        grad = grad - beta_sum * share - (x - mean) * (inverse * gamma_sum * share)
    return grad * (inverse if gamma is None else inverse * gamma)


def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    gamma: Tensor | None,
    channels: Channels,
    stats: Statistics,
    training: bool,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of x, gamma and beta; those not `wanted` may be None."""
    common = [channels.rows(grad), channels.rows(x), *channels.vectors(stats.mean, stats.inverse_deviation)]
    sums: Sequence[Tensor | None] = (None, None)
    if training or any(wanted[1:]):
        sums = channels.sums(_batch_norm_sums, *common)
    if not wanted[0]:
        return [None, *sums]
    share = 1 / max(channels.samples, 1) if training else None
    rows = _batch_norm_backward(*common, *channels.vectors(gamma, *sums), share, dtype=x.dtype)
    return [channels.restored(rows), *sums]
