"""Losses."""

import math
from enum import IntEnum

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.dtypes import FLOAT32
from ttml.device.ops import losses, reductions
from ttml.device.ops.views import regroup


class ReduceType(IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2


def _reduced(each: Tensor, reduce: ReduceType) -> Tensor:
    if reduce is ReduceType.NONE:
        return each
    count = math.prod(each.shape)
    return record(reductions.mean(each.value, keepdim=True), (each, lambda grad: grad / count))


def cross_entropy_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
    """Logits [B, 1, S, V] against class targets [B, S]."""
    logits = prediction.value
    targets = regroup(target.value, (*logits.shape[:-1], 1))
    each, log_sums = losses.cross_entropy(logits, targets)
    rule = (prediction, lambda grad: losses.cross_entropy_backward(grad, logits, log_sums, targets))
    return _reduced(record(each, rule), reduce)


def mse_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
    a, b = prediction.value, target.value
    each = record(
        losses.squared_error(a, b, dtype=FLOAT32),
        (prediction, lambda grad: losses.squared_error_backward(grad, a, b)),
        (target, lambda grad: losses.squared_error_backward(grad, b, a)),
    )
    return _reduced(each, reduce)
