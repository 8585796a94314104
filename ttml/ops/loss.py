"""Losses: the ops themselves, which take explicit arguments, and tt-train's names for them."""

import functools
import math
from enum import IntEnum

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import losses, reductions
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.losses import Classes, loss_dtype
from ttml.device.ops.views import regroup
from ttml.ops.layer_support import constant, takes_operands

__all__ = ["ReduceType", "cross_entropy_loss", "mse_loss", "nll_loss"]


class ReduceType(IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2


def reduced(each: Tensor, reduction: str, keepdim: bool = False) -> Tensor:
    if reduction == "none":
        return each
    reduce, count = (reductions.mean, math.prod(each.shape)) if reduction == "mean" else (reductions.sum, 1)
    return record(reduce(each.value, keepdim=keepdim, dtype=loss_dtype()), (each, lambda grad: grad / max(count, 1)))


def class_loss(scores: Tensor, classes: Classes) -> Tensor:
    x = scores.get_value()
    loss, kept = losses.class_loss(x, classes)
    return record(loss, (scores, lambda grad: losses.class_loss_backward(grad, x, classes, kept)))


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    a, b = prediction.get_value(), target.get_value()
    losses.check_elementwise("mse_loss", a.spec, b.spec)
    return record(
        losses.squared_error(a, b, dtype=loss_dtype()),
        (prediction, lambda grad: losses.squared_error_backward(grad, a, b, dtype=a.dtype)),
        (target, lambda grad: losses.squared_error_backward(grad, b, a, dtype=b.dtype)),
    )


def binary_loss(
    op: str, prediction: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, logits: bool
) -> Tensor:
    x, y = prediction.get_value(), target.get_value()
    weights = constant(op, "weight", weight), constant(op, "pos_weight", pos_weight)
    losses.check_elementwise(op, x.spec, y.spec, *map(spec_of, weights))
    if not logits:
        losses.check_probabilities(x)
    backward = functools.partial(losses.binary_cross_entropy_backward, logits=logits)
    return record(
        losses.binary_cross_entropy(x, y, *weights, logits=logits, dtype=loss_dtype()),
        (prediction, lambda grad: backward(grad, x, y, *weights, of_target=False, dtype=x.dtype)),
        (target, lambda grad: backward(grad, x, y, *weights, of_target=True, dtype=y.dtype)),
    )


def _only_mean(op: str, reduce: ReduceType) -> None:
    if reduce != ReduceType.MEAN:
        raise NotImplementedError(f"{op}: tt-train has only MEAN, not {reduce!r}; ttml.{op} has all three reductions")


@takes_operands
def cross_entropy_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
    """Logits [B, 1, S, V] against class targets [B, S]. NONE gives each token's loss, as [B, 1, S, 1]."""
    shape = prediction.shape
    if len(shape) != 4 or shape[1] != 1 or target.shape != (shape[0], shape[2]):
        raise RuntimeError(
            f"cross_entropy_loss: logits {shape} and targets {target.shape} must be [B, 1, S, V] and [B, S]; "
            "ttml.cross_entropy takes other ranks"
        )
    targets = regroup(target.value, (*shape[:-1], 1))
    return class_loss(prediction, Classes(targets, True, ReduceType(reduce).name.lower()))


@takes_operands
def nll_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
    """Log-probabilities [..., V] against a class target for each row. Targets of -100 are left out."""
    _only_mean("nll_loss", reduce)
    rows = prediction.shape[:-1]
    if not prediction.shape or math.prod(rows) != math.prod(target.shape):
        raise ValueError(f"nll_loss: targets {target.shape} must have one class for each row of {prediction.shape}")
    return class_loss(prediction, Classes(regroup(target.value, (*rows, 1)), False, "mean", ignore_index=-100))


@takes_operands
def mse_loss(prediction: Tensor, target: Tensor, reduce: ReduceType = ReduceType.MEAN) -> Tensor:
    """The mean squared difference, with every size 1."""
    _only_mean("mse_loss", reduce)
    return reduced(squared_error(prediction, target), "mean", keepdim=True)
