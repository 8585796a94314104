"""Layer, RMS, batch, group and instance normalisation, and vectors of unit length."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from ttml import device
from ttml.autograd.kernels import launch
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.autograd.views import base_of
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import norms
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.views import view_reshape
from ttml.device.tensor.strides import Dims, broadcast_shapes, normalize_dim
from ttml.ops import elementwise, reductions, views
from ttml.ops.operands import as_tensor, constant, optional, raw, shape_of
from ttml.ops.views import view_reshaped

__all__ = ["batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "normalize", "rms_norm"]


def normalize_rows(
    op: str, input: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool, fused: bool = True
) -> Tensor:
    """The one op behind layer norm (`centred`) and RMS norm. `fused` changes only the card's programs."""
    values = x, gain, shift = raw(op, input), optional(op, gamma), optional(op, beta)
    return record_fused(
        op,
        norms.normalize(x, gain, shift, epsilon, centred, fused),
        (input, gamma, beta),
        values,
        lambda grad, wanted: norms.normalize_backward(grad, x, gain, epsilon, centred, wanted, fused),
        lambda *operands: launch(norms.FORWARD[centred], (*operands, epsilon), {"centred": centred})[0],
    )


FLOAT32_EPSILON, _LEAST_NORMAL = 2.0**-23, 2.0**-126
_STATISTIC = Tensor, type(None)


def _norm(
    op: str, x: Tensor, normalized: int | Sequence[int], parameters: Sequence[Tensor | None], eps: float, centred: bool
) -> Tensor:
    x, parameters = as_tensor(op, x), [None if each is None else as_tensor(op, each) for each in parameters]
    shape = tuple(normalized) if isinstance(normalized, Sequence) else (normalized,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{op}: the input has shape {x.shape}, which must end in normalized_shape {shape}")
    width = math.prod(shape)
    for each in parameters:
        if each is not None and (each.shape[-len(shape) :] != shape or math.prod(each.shape) != width):
            raise ValueError(f"{op}: a weight or bias of shape {each.shape} must have normalized_shape {shape}")
    gamma, beta = (None if each is None else view_reshaped(each, (width,)) for each in parameters)
    rows = view_reshaped(x, (*x.shape[: -len(shape)], width))
    return view_reshaped(normalize_rows(op, rows, gamma, beta, eps, centred), x.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    return _norm("layer_norm", input, normalized_shape, (weight, bias), eps, centred=True)


def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes, then scale. `eps` defaults to float32's."""
    eps = FLOAT32_EPSILON if eps is None else eps
    return _norm("rms_norm", input, normalized_shape, (weight, None), eps, centred=False)


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `norm` along `dim`, or by `eps` where that is larger."""
    return elementwise.div(input, elementwise.clamp(reductions.norm(input, p, dim, keepdim=True), eps, None))


@device.Kernel
def _cosine_similarity(a: Block, b: Block, least_square: Block) -> Block:
    a, b = as_float(a), as_float(b)
    lengths = [np.sqrt(np.maximum((each * each).sum(-1, keepdims=True), least_square)) for each in (a, b)]
    return (a * b).sum(-1, keepdims=True) / lengths[0] / lengths[1]


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The operands broadcast."""
    pair = [as_tensor("cosine_similarity", each) for each in (x1, x2)]
    shape = broadcast_shapes("cosine_similarity", pair[0].shape, pair[1].shape)
    axis = normalize_dim("cosine_similarity", dim, len(shape))
    if axis < len(shape) - 1 or pair[0].shape[-1:] != pair[1].shape[-1:]:
        pair = [views.movedim(views.broadcast_to(each, shape), axis, -1) for each in pair]
    (cosines,) = launch(_cosine_similarity, (*pair, eps and max(eps * eps, _LEAST_NORMAL)))
    return view_reshaped(cosines, shape[:axis] + shape[axis + 1 :])


def _update(running: Tensor, value: device.Tensor) -> None:
    """The value is float32 whatever `running` was. A view cannot change its dtype, so it is updated in place."""
    if base_of(running) is running:
        running.set_value(value)
    else:
        running.data.add_(view_reshape(value, running.shape) - running.value)  # which keeps a change too small to round


def _by_channel(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    x = x if gamma is None else x * view_reshaped(gamma, shape)
    return x if beta is None else x + view_reshaped(beta, shape)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of `input` [N, C, ...] by the running statistics.

    With `training` it uses the batch's own, and moves the running ones towards them by `momentum`.
    """
    if not (isinstance(running_mean, _STATISTIC) and isinstance(running_var, _STATISTIC)):
        raise TypeError("batch_norm: running_mean and running_var are updated in place, so they must be Tensors")
    x = raw("batch_norm", input)
    gamma, beta = optional("batch_norm", weight), optional("batch_norm", bias)
    mean = constant("batch_norm", "running_mean", running_mean)
    variance = constant("batch_norm", "running_var", running_var)
    channels = norms.plan_channels(x.spec, tuple(map(spec_of, (mean, variance, gamma, beta))), training, eps)
    if mean and variance and not training:
        centre, (y, inverse) = mean, norms.batch_norm_by_running(x, gamma, beta, mean, variance, channels, eps)
    else:
        y, centre, inverse, *moved = norms.batch_norm_by_batch(x, gamma, beta, mean, variance, channels, eps, momentum)
        if moved and running_mean is not None and running_var is not None:
            _update(running_mean, moved[0])
            _update(running_var, moved[1])

    def composition(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        axes, by_channel = (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2))
        x = views.to(x, FLOAT32)
        if training:
            x = x - reductions.mean(x, axes, keepdim=True)
            x = x * elementwise.rsqrt(reductions.mean(x * x, axes, keepdim=True) + eps)
        else:
            x = (x - view_reshape(centre, by_channel)) * view_reshape(inverse, by_channel)
        return _by_channel(x, gamma, beta)

    return record_fused(
        "batch_norm",
        y,
        (input, weight, bias),
        (x, gamma, beta),
        lambda grad, wanted: norms.batch_norm_backward(grad, x, gamma, centre, inverse, channels, training, wanted),
        composition,
    )


def _by_groups(
    op: str, input: Tensor, count: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, device.Tensor, device.Tensor]:
    """The result, and the means and variances that it is normalised by."""
    values = x, gamma, beta = raw(op, input), optional(op, weight), optional(op, bias)
    groups = norms.plan_groups(op, x.spec, count, spec_of(gamma), spec_of(beta), eps)
    y, mean, variance, inverse = norms.group_norm(x, gamma, beta, groups, eps)

    def composition(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        rows = view_reshaped(views.to(x, FLOAT32), (x.shape[0], count, math.prod(x.shape[1:]) // count))
        return _by_channel(view_reshaped(normalize_rows(op, rows, None, None, eps, centred=True), x.shape), gamma, beta)

    def backward(grad: device.Tensor, wanted: Sequence[bool]) -> list[device.Tensor | None]:
        return norms.group_norm_backward(grad, x, gamma, mean, inverse, groups, wanted[0])

    return record_fused(op, y, (input, weight, bias), values, backward, composition), mean, variance


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each group of channels in each sample of `input` [N, C, ...]; then scale and shift each channel."""
    return _by_groups("group_norm", input, operator.index(num_groups), weight, bias, eps)[0]


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each sample by itself. The running statistics move towards the mean of the samples'."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    shape = shape_of("instance_norm", input)
    if (count := math.prod(shape[2:])) == 1:
        raise ValueError(f"instance_norm: shape {shape} has one value for each channel; it must be [N, C, ...]")
    y, mean, variance = _by_groups("instance_norm", input, shape[1], weight, bias, eps)
    for running, new, correction in (running_mean, mean, 1.0), (running_var, variance, count / (count - 1)):
        if running is not None and y.numel():
            over_images = reductions.mean(new, (0, 2)).value
            _update(running, norms.running_average(running.value, over_images, correction, momentum))
    return y
