"""Losses. Those over classes reduce in the same program; the elementwise ones give a value for each element."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.card import cards, pages
from ttml.device.card.program import ARITHMETIC, EXP_CYCLES, Compute, tile_count
from ttml.device.kernels.forms import Form
from ttml.device.kernels.jobs import Plan
from ttml.device.kernels.lower import plan_kernel
from ttml.device.kernels.schedule import tile_grid
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, Array, DataType
from ttml.device.numerics.hardware import Arch, tt_train
from ttml.device.ops import reductions, scatters
from ttml.device.ops.host import check_range, in_range, plan_check, run_on_host
from ttml.device.ops.layer_checks import require_floats, require_integers, require_vectors, spec_of
from ttml.device.ops.views import reshaped_spec
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import COLUMN, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import broadcast_shapes


def loss_dtype() -> DataType:
    return BFLOAT16 if settings.current().numerics == "hardware" else FLOAT32


class Classes(NamedTuple):
    """What rows of scores [..., V] are judged against."""

    targets: Tensor  # [..., 1]
    logits: bool  # otherwise the scores are log-probabilities already
    reduction: str
    ignore_index: int | None = None
    weights: Tensor | None = None  # [V]
    smoothing: float | None = None


def _check_classes(op: str, scores: Spec, targets: Spec, weights: Spec | None, ignore_index: int | None) -> None:
    require_floats(op, input=scores)
    require_integers(op, "class targets", targets)
    require_vectors(op, scores.shape[-1], weight=weights)
    if ignore_index is not None and not -(2**31) <= ignore_index < 2**31:
        raise ValueError(f"{op}: ignore_index {ignore_index} does not fit INT32; use -100")


def _check_targets(targets: Array, op: str, classes: int, ignore_index: int | None) -> Array:
    """Gives them with the first class in place of the ignored."""
    if in_range(targets, classes):
        return targets
    return check_range(op, "class target", targets * _counted(targets, ignore_index), classes)


def _counted(target: Block, ignore_index: Block) -> Block:
    return (target == target) if ignore_index is None else target.astype(np.int32) != ignore_index


def _shares(target: Block, column: Block, ignore_index: Block, weights: Block, smoothing: Block) -> Block:
    """Which class is right, whether the row counts, the right class's weight, and each class's smoothed share."""
    target = target.astype(np.int32)
    hit, counted = column == target, _counted(target, ignore_index)
    weight = 1.0 if weights is None else np.where(hit, weights, 0).sum(axis=-1, keepdims=True)
    if smoothing is None:
        return hit, counted, weight, None
    smoothed = np.where(hit, 1 - smoothing, 0) + smoothing / column.shape[-1]
    return hit, counted, weight, smoothed if weights is None else smoothed * weights


def _row_loss(highest: Block, log_total: Block, right: Block) -> Block:
    return highest - right + log_total


def _class_loss(scores: Block, *classes: Block, logits: bool, reduction: str, row_loss: Any = _row_loss) -> Block:
    hit, counted, weight, smoothed = _shares(*classes)
    highest = scores.max(axis=-1, keepdims=True) if logits else 0.0
    log_total = np.log(np.exp(scores - highest).sum(axis=-1, keepdims=True)) if logits else 0.0
    if smoothed is None:
        loss = row_loss(highest, log_total, np.where(hit, scores, 0).sum(axis=-1, keepdims=True)) * weight
    else:
        loss = ((highest - scores + log_total) * smoothed).sum(axis=-1, keepdims=True)
    loss, count = np.where(counted, loss, 0), np.where(counted, weight, 0.0).sum(axis=0)
    if reduction != "none":
        loss = loss.sum(axis=0) / count if reduction == "mean" else loss.sum(axis=0)
    return (loss, count, highest, log_total) if logits else (loss, count)


@Kernel
def _picked_loss(picked: Block, target: Block, ignore_index: Block, *, reduction: str) -> Block:
    """`_class_loss` of log-probabilities, given only the right class's. They may lie in rows of any width."""
    counted = _counted(target, ignore_index)
    loss, count = np.where(counted, 0 - picked, 0), np.where(counted, 1.0, 0.0).sum(-1, keepdims=True).sum(0)
    if reduction == "none":
        return loss, count
    total = loss.sum(-1, keepdims=True).sum(0)
    return total / count if reduction == "mean" else total, count


def _class_loss_backward(
    grad: Block, count: Block, scores: Block, highest: Block, log_total: Block, *classes: Block
) -> Block:
    hit, counted, weight, smoothed = _shares(*classes)
    scale = grad if count is None else grad / count
    if highest is None and smoothed is None:
        return np.where(hit, np.where(counted, -weight * scale, 0), 0)
    shares = np.where(hit, weight, 0.0) if smoothed is None else smoothed
    slope = -shares
    if highest is not None:
        total = weight if smoothed is None else smoothed.sum(axis=-1, keepdims=True)
        slope = np.exp(scores - highest - log_total) * total - shares
    return np.where(counted, slope * scale, 0)


def _is_plain(classes: Sequence[Block]) -> bool:
    """Whether there are neither class weights nor smoothing, which tt-train's kernels lack."""
    return all(each is None for each in classes[-2:])


def _card_loss(scores: Block, *classes: Block, **options: Any) -> Block:
    return _class_loss(scores, *classes, **options, row_loss=tt_train.cross_entropy) if _is_plain(classes) else None


def _card_backward(
    grad: Block, count: Block, scores: Block, highest: Block, log_total: Block, *classes: Block, arch: Arch
) -> Block:
    if not _is_plain(classes):
        return None
    hit, counted, *_ = _shares(*classes)
    scale = 1.0 if count is None else 1 / count
    return np.where(counted, tt_train.cross_entropy_backward(grad, scores, highest, hit, scale, arch=arch), 0)


_NAMES = {True: "cross_entropy", False: "nll_loss"}
_FORWARD = {
    True: Kernel(_class_loss, "cross_entropy", hardware=Form(_card_loss, any_dtype=True)),
    False: Kernel(_class_loss, "nll_loss"),
}
_BACKWARD = {
    True: Kernel(_class_loss_backward, "cross_entropy_backward", hardware=Form(_card_backward, any_dtype=True)),
    False: Kernel(_class_loss_backward, "nll_loss_backward"),
}


def _over_classes(scores: Tensor, classes: Classes, passes: int, exponentials: int) -> dict[str, Any]:
    """A row that does not fit L1 is read again for each exponential. Each target's tile is fetched by itself."""
    columns, exponentials = max(tile_grid(scores.shape)[1], 1), exponentials * classes.logits
    fits = columns * pages.TILE_BYTES[scores.dtype] < cards.current().l1_allocatable_bytes
    sweeps = 1 if fits else 1 + exponentials
    work = Compute(passes, exponentials * EXP_CYCLES, sweeps / 4 + TILE_SIDE / columns)
    details = on_card.by_rows(scores, work, "source" if classes.logits else "default")
    return details | {"tiles_read": sweeps * tile_count(scores.shape)}


def _loss_on_card(result: tuple[Tensor, list[Tensor]], scores: Tensor, classes: Classes) -> None:
    """tt-train keeps no statistics. It reduces the rows' losses one axis at a time."""
    loss, shape = result[0], (*scores.shape[:-1], 1)
    losses = loss if classes.reduction == "none" else on_card.temporary(shape, scores.dtype)
    reads = [scores, classes.targets, classes.weights]
    on_card.run(_NAMES[classes.logits], reads, [losses], **_over_classes(scores, classes, 5, 1))
    if classes.reduction != "none":
        for axis in reversed(range(len(shape))):
            shape = (*shape[:axis], 1, *shape[axis + 1 :])
            losses = on_card.reduced(classes.reduction, losses, shape, None if axis else loss)


def _loss_keywords(logits: bool, reduction: str) -> dict[str, Any]:
    dtypes = (loss_dtype(), FLOAT32, FLOAT32, FLOAT32)[: 4 if logits else 2]
    return {"logits": logits, "reduction": reduction, "dtype": dtypes}


def _plan_picked(scores: Spec, targets: Spec, reduction: str, ignore_index: int | None) -> tuple[Plan, Plan] | None:
    width = reductions.folded_width(targets.size)
    if not scores.size or not (in_rows := reshaped_spec(targets, (-1, width))):
        return None
    check = functools.partial(_check_targets, op="nll_loss", classes=scores.shape[-1], ignore_index=ignore_index)
    pick, ones = scatters.plan_gather(scores, -1, targets, check), (1,) * len(targets.shape)
    loss = make_spec(targets.shape if reduction == "none" else ones, loss_dtype())
    picked, count = pick.outputs[0], make_spec(ones, FLOAT32)
    terms, *out = (each.view(in_rows.shape if each.size > 1 else (1, 1), (width, 1)) for each in (picked, loss, count))
    add = plan_kernel(_picked_loss.definition, terms, in_rows, type(ignore_index), out=tuple(out), reduction=reduction)
    return pick, replace(add, inputs=(picked, targets), outputs=(loss, count))


@settings.planner
def _plan_loss(
    scores: Spec, targets: Spec, weights: Spec | None, logits: bool, reduction: str, ignored: int | None, smooth: bool
) -> tuple[Plan, Plan]:
    """A check of the targets and the loss; or where each row counts by one score alone, a gather and their sum."""
    _check_classes(_NAMES[logits], scores, targets, weights, ignored)
    if not (logits or weights or smooth) and (plans := _plan_picked(scores, targets, reduction, ignored)):
        return plans
    kinds = scores, targets, COLUMN, type(ignored), weights or NoneType, float if smooth else NoneType
    loss = plan_kernel(_FORWARD[logits].definition, *kinds, **_loss_keywords(logits, reduction))
    return plan_check(_check_targets, targets), loss


@on_card.declared_by(_loss_on_card)
def class_loss(scores: Tensor, classes: Classes) -> tuple[Tensor, list[Tensor]]:
    """The loss, with the rank of `scores`, and what `class_loss_backward` takes as `kept`."""
    targets, logits, reduction, ignore_index, weights, smoothing = classes
    first, second = _plan_loss(
        scores.spec, targets.spec, spec_of(weights), logits, reduction, ignore_index, smoothing is not None
    )
    if first.outputs:
        loss, *kept = launch(second, (launch(first, (scores, targets))[0], targets, ignore_index))
    else:
        launch(first, (targets, _NAMES[logits], scores.spec.shape[-1], ignore_index))
        loss, *kept = launch(second, (scores, targets, COLUMN, ignore_index, weights, smoothing))
    return loss, kept


def class_loss_launch(classes: Classes) -> tuple[Kernel, tuple[Any, ...], dict[str, Any]]:
    """The kernel of `class_loss`, its operands after the scores, and its keywords."""
    targets, logits, reduction, *rest = classes
    return _FORWARD[logits], (targets, COLUMN, *rest), _loss_keywords(logits, reduction)


def _backward_on_card(result: Tensor, grad: Tensor, scores: Tensor, classes: Classes, kept: list[Tensor]) -> None:
    name, reads = f"{_NAMES[classes.logits]}_backward", [scores, classes.targets, classes.weights]
    slopes = on_card.step(name, reads, **_over_classes(scores, classes, 9, 2))
    on_card.step("multiply", [slopes, grad], result, work=ARITHMETIC)


@on_card.declared_by(_backward_on_card)
def class_loss_backward(grad: Tensor, scores: Tensor, classes: Classes, kept: list[Tensor]) -> Tensor:
    targets, logits, reduction, *rest = classes
    count, normalizer = kept[0] if reduction == "mean" else None, kept[1:] or (None, None)
    return _BACKWARD[logits](grad, count, scores, *normalizer, targets, COLUMN, *rest, dtype=scores.dtype)


@settings.planner
def check_elementwise(op: str, prediction: Spec, target: Spec, *weights: Spec | None) -> None:
    """Refuse shapes such as [N, 1] and [N], which would quietly compare every prediction with every target."""
    require_floats(op, input=prediction)
    shape = broadcast_shapes(op, prediction.shape, target.shape)
    if math.prod(shape) not in (prediction.size, target.size):
        raise ValueError(f"{op}: shapes {prediction.shape} and {target.shape} stretch each other; make them equal")
    for spec in weights:
        if spec and broadcast_shapes(f"{op}'s weight", shape, spec.shape) != shape:
            raise ValueError(f"{op}: a weight of shape {spec.shape} does not broadcast to the input's {shape}")


def _check_probabilities(lowest: Array, highest: Array) -> None:
    for extreme in float(lowest), float(highest):
        if extreme < 0 or extreme > 1:
            raise ValueError(
                f"binary_cross_entropy: the input has {extreme}, which is no probability; "
                "apply sigmoid, or use binary_cross_entropy_with_logits"
            )


def check_probabilities(tensor: Tensor) -> None:
    if tensor.spec.size:
        run_on_host(_check_probabilities, (reductions.amin(tensor), reductions.amax(tensor)))
