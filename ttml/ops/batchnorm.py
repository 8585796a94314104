"""Batch normalisation."""

from ttml import device
from ttml.autograd.recording import record_fused
from ttml.autograd.sharing import base_of
from ttml.autograd.tensor import Tensor
from ttml.device.ops import batchnorm
from ttml.device.ops.layer_checks import spec_of
from ttml.ops.layer_support import constant, needing_gradients
from ttml.ops.operands import raw


def _update(running: Tensor, new: device.Tensor, correction: float, momentum: float) -> None:
    """The result is float32 whatever `running` was. A view cannot change its dtype, so it is updated in place."""
    if base_of(running) is running:
        running.set_value(batchnorm.running_average(running.value, new, correction, momentum))
    else:
        running.data.lerp_(new * correction, momentum)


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
    if not all(each is None or isinstance(each, Tensor) for each in (running_mean, running_var)):
        raise TypeError("batch_norm: running_mean and running_var are updated in place, so they must be Tensors")
    x = raw("batch_norm", input)
    gamma, beta = (None if each is None else raw("batch_norm", each) for each in (weight, bias))
    mean = constant("batch_norm", "running_mean", running_mean)
    variance = constant("batch_norm", "running_var", running_var)
    channels = batchnorm.plan(x.spec, tuple(map(spec_of, (mean, variance, gamma, beta))), training, eps)
    if mean and variance and not training:
        stats = batchnorm.remembered(mean, variance, eps)
    else:
        stats = batchnorm.measured(x, channels, eps)
        if running_mean is not None and running_var is not None and (count := channels.samples):
            _update(running_mean, stats.mean, 1.0, momentum)
            _update(running_var, stats.variance, count / (count - 1), momentum)
    wanted = needing_gradients(input, weight, bias)
    return record_fused(
        batchnorm.batch_norm(x, gamma, beta, channels, stats),
        (input, weight, bias),
        lambda grad: batchnorm.batch_norm_backward(grad, x, gamma, channels, stats, training, wanted),
    )
