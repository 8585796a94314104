"""The loss of connectionist temporal classification."""

import functools
import math
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.kernels import launch
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops import ctc
from ttml.device.ops.ctc import IMPOSSIBLE, MARGIN, Targets
from ttml.device.ops.transfer import extremes, from_numpy
from ttml.device.ops.views import slice_dim, view_reshape
from ttml.device.runtime.kernel import COLUMN
from ttml.ops import concat, creation, scatters, views
from ttml.ops.losses import reduced
from ttml.ops.operands import as_tensor

__all__ = ["ctc_loss"]


def _within(values: Array, stop: int) -> bool:
    return all(0 <= each < stop for each in extremes(values))


def _targets(given: Any, sizes: Array, lengths: Array, blank: int, classes: int) -> Targets:
    labels, used = np.asarray(given), np.arange(max(extremes(sizes), default=0)) < sizes[:, None]
    if labels.ndim == 2 and len(labels) == len(used) and labels.shape[1] >= used.shape[1]:
        labels = labels[:, : used.shape[1]][used]
    if labels.shape != (sizes.sum(),) or not (0 <= blank < classes and _within(labels, classes)):
        raise ValueError(f"ctc_loss: targets must be rows, or one run, of {sizes} labels, with blank below {classes}")
    padded = np.full((2 * used.shape[1] + 1 + 2 * MARGIN, len(sizes)), blank, np.int32)
    states = padded[MARGIN:-MARGIN]
    states[1::2].T[used] = labels
    return Targets(*map(from_numpy, (states, padded[MARGIN:] != padded[:-MARGIN], 2 * sizes, lengths)))


def _by_steps(targets: Targets, x: Tensor) -> Tensor:
    """`ctc.log_likelihood` for higher derivatives."""
    (states, batch), may_skip = targets.classes.shape, slice_dim(targets.may_skip, 0, 0, -MARGIN)
    emitted = scatters.gather(x.mT, 1, views.broadcast_to(targets.classes, (len(x), states, batch)))
    paths = concat.pad(creation.zeros(1, batch), (0, 0, 0, states - 1), value=IMPOSSIBLE)
    for time, each in enumerate(concat.unbind(emitted)):
        earlier = concat.pad(paths, (0, 0, MARGIN, 0), value=IMPOSSIBLE)
        (paths,) = launch(ctc.ctc_step, (paths, earlier[1:-1], earlier[:-2], may_skip, each, targets.lengths, time))
    return launch(ctc.ctc_end, (paths.T, COLUMN, view_reshape(targets.last, (batch, 1))))[0]


@device.Kernel
def _ctc_loss(total: Block, last: Block, if_impossible: Block, *, per_label: bool) -> Block:
    loss = -total / np.maximum(last // 2, 1) if per_label else -total
    return np.where(total < IMPOSSIBLE / 2, if_impossible, loss)


def ctc_loss(
    log_probs: Tensor,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification: minus the log probability of all alignments to `log_probs` [T, N, C].

    The mean is of each loss over its target's length.
    """
    given = as_tensor("ctc_loss", log_probs)
    x = views.to(views.unsqueeze(given, 1) if given.ndim == 2 else given, FLOAT32)
    lengths, sizes = (np.asarray(each, np.int32).reshape(-1) for each in (input_lengths, target_lengths))
    if x.ndim != 3 or not len(lengths) == len(sizes) == x.shape[1] or not _within(lengths, len(x) + 1):
        raise ValueError(f"ctc_loss: shape {given.shape} must be [T, N, C], with N lengths up to T, not {lengths}")
    _, batch, classes = x.shape
    states = _targets(targets, sizes, lengths, blank, classes)
    total, kept = ctc.log_likelihood(x.value, states)

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [ctc.log_likelihood_backward(grad, total, classes, states, kept)]

    totals = record_fused("ctc_loss", total, (x,), (x.value,), backward, functools.partial(_by_steps, states))
    operands = totals, view_reshape(states.last, (batch, 1)), 0.0 if zero_infinity else math.inf
    (each,) = launch(_ctc_loss, operands, {"per_label": reduction == "mean"})
    return reduced("ctc_loss", views.view_reshaped(each, given.shape[1:-1]), reduction)
