"""Losses, with the arguments of `torch.nn.functional`."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.kernels import Differentiable, launch
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.mesh import Shard, shards
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops import collectives, losses, reductions
from ttml.device.ops.layer_checks import require_floats, require_vectors, spec_of
from ttml.device.ops.losses import Classes, loss_dtype
from ttml.device.ops.reductions import log_softmax
from ttml.device.ops.views import view_reshape
from ttml.ops import concat, elementwise, indexing, logic, views
from ttml.ops.operands import apply_linear, as_tensor, constant, raw, shape_of, stored
from ttml.ops.reductions import logsumexp
from ttml.ops.views import view_reshaped

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "ctc_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]

LOWEST_LOG = -100.0  # PyTorch's floor, which keeps the loss of a certain, wrong answer finite


class ReduceType(IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2


def _checked(op: str, reduction: str) -> str:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: reduction is {reduction!r}; give 'none', 'mean' or 'sum'")
    return reduction


def reduced(op: str, each: Tensor, reduction: str, keepdim: bool = False) -> Tensor:
    if _checked(op, reduction) == "none":
        return each
    reduce, count = (reductions.mean, math.prod(each.shape)) if reduction == "mean" else (reductions.sum, 1)
    maps = lambda x: reduce(x, keepdim=keepdim, dtype=loss_dtype()), lambda grad: grad / max(count, 1)
    return apply_linear(op, each, *maps, each.value)


def _with_every_class(scores: Tensor, targets: device.Tensor) -> Tensor:
    """Gather scores that are known to be split by class over chips with the same targets, as in tensor parallelism."""
    sharding, stored_shape = shards.sharding_of(scores.value), scores.value.buffer.spec.shape
    if sharding is None or stored_shape[-1:] != scores.shape[-1:]:
        return scores
    by_class = {axis for axis, each in enumerate(sharding.placements) if each == Shard(len(stored_shape) - 1)}
    if not (axes := sorted(by_class - shards.differing_axes([targets]))):
        return scores
    maps = lambda x: collectives.all_gather(x, -1, axes), lambda grad: collectives.scatter(grad, -1, axes)
    return apply_linear("all_gather", scores, *maps)


def class_loss(op: str, scores: Tensor, classes: Classes) -> Tensor:
    if shards.sharding_of(x := raw(op, scores)):
        scores = _with_every_class(as_tensor(op, scores), classes.targets)
        x = raw(op, scores)
    loss, kept = losses.class_loss(x, classes)

    def composition(scores: Tensor) -> Tensor:
        kernel, operands, keywords = losses.class_loss_launch(classes)
        return launch(kernel, (scores, *operands), keywords)[0]

    return record_fused(
        op, loss, (scores,), (x,), lambda g, _: [losses.class_loss_backward(g, x, classes, kept)], composition
    )


def _classes_last(op: str, scores: Tensor) -> Tensor:
    if not scores.ndim:
        raise ValueError(f"{op}: the input is a scalar; it must be [C], [N, C] or [N, C, ...]")
    return scores if scores.ndim <= 2 else views.movedim(scores, 1, -1)


def _against_indices(
    op: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    input, given = as_tensor(op, input), stored(op, target)
    scores = _classes_last(op, input)
    rows = scores.shape[:-1]
    if given.shape != rows:
        raise ValueError(f"{op}: input {input.shape}, with classes second, needs targets {rows}, not {given.shape}")
    targets, weights = view_reshape(given, (*rows, 1)), constant(op, "weight", weight)
    classes = Classes(targets, op == "cross_entropy", _checked(op, reduction), ignore_index, weights, smoothing or None)
    return view_reshaped(class_loss(op, scores, classes), rows if reduction == "none" else ())


@Differentiable
@device.Kernel
def _soft_cross_entropy(logits: Block, target: Block, weights: Block, smoothing: Block) -> Block:
    shares = target * (1 - smoothing) + smoothing / target.shape[-1]
    return -(log_softmax.function(logits) * (shares if weights is None else shares * weights)).sum(-1, keepdims=True)


def _against_probabilities(input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    op = "cross_entropy"
    scores, shares, weights = _classes_last(op, input), _classes_last(op, target), constant(op, "weight", weight)
    require_floats(op, input=scores.value.spec)
    require_vectors(op, scores.shape[-1], weight=spec_of(weights))
    values = scores.get_value(), shares.get_value(), weights, smoothing
    return view_reshaped(
        _soft_cross_entropy((scores, shares, None, None), values, dtype=loss_dtype()), scores.shape[:-1]
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Logits [N, C, ...] against class indices [N, ...], or against probabilities of the logits' shape."""
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing is {label_smoothing}; it must be between 0 and 1")
    input, target, smoothing = (
        as_tensor("cross_entropy", input),
        as_tensor("cross_entropy", target),
        float(label_smoothing),
    )
    if target.dtype.is_floating_point and target.shape == input.shape:
        return reduced("cross_entropy", _against_probabilities(input, target, weight, smoothing), reduction)
    return _against_indices("cross_entropy", input, target, weight, ignore_index, reduction, smoothing)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Log-probabilities [N, C, ...] against class indices [N, ...]."""
    return _against_indices("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


def _each(
    op: str,
    kernel: Differentiable,
    input: Tensor,
    target: Tensor,
    *more: device.Tensor | float | None,
    **constants: bool,
) -> Tensor:
    """An elementwise loss, before it is reduced."""
    x, y = raw(op, input), raw(op, target)
    losses.check_elementwise(op, x.spec, y.spec, *[each.spec for each in more if isinstance(each, device.Tensor)])
    return kernel((input, target, *more), (x, y, *more), dtype=loss_dtype(), **constants)


_SQUARED_ERROR = Differentiable(
    device.Kernel(lambda a, b: np.square(a - b), "squared_error"),
    a=lambda grad, a, b: 2 * (a - b) * grad,
    b=lambda grad, a, b: 2 * (b - a) * grad,
)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Squared differences."""
    return reduced("mse_loss", _each("mse_loss", _SQUARED_ERROR, input, target), reduction)


@Differentiable
@device.Kernel
def _smooth_l1(x: Block, target: Block, beta: Block) -> Block:
    """With `beta` 0 it is the absolute difference."""
    gap = x - target
    return np.where(abs(gap) < beta, 0.5 * gap * gap / beta, abs(gap) - 0.5 * beta)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Absolute differences."""
    return reduced("l1_loss", _each("l1_loss", _smooth_l1, input, target, 0.0), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Quadratic in differences below `beta`, and linear beyond."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta is {beta}; give 0 or more")
    return reduced("smooth_l1_loss", _each("smooth_l1_loss", _smooth_l1, input, target, float(beta)), reduction)


def _kl_div(x: Block, target: Block, *, log_target: bool) -> Block:
    """A target of zero adds nothing, even against a log-probability of -inf."""
    share = np.exp(target) if log_target else as_float(target)
    return np.where(share == 0, 0, share * ((target if log_target else np.log(share)) - x))


_KL_DIV = Differentiable(
    device.Kernel(_kl_div), x=lambda grad, target, *, log_target: -grad * (np.exp(target) if log_target else target)
)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Log-probabilities against probabilities, or their logarithms. "batchmean" gives the divergence of a row."""
    each = _each("kl_div", _KL_DIV, input, target, log_target=log_target)
    if reduction == "batchmean":
        return elementwise.div(reduced("kl_div", each, "sum"), (*shape_of("kl_div", input), 1)[0])
    return reduced("kl_div", each, reduction)


def _binary_cross_entropy(x: Block, target: Block, weight: Block, pos_weight: Block, *, logits: bool) -> Block:
    if logits:
        tail = np.log1p(np.exp(-abs(x)))
        if_one, if_zero = np.maximum(-x, 0) + tail, np.maximum(x, 0) + tail
    else:
        if_one, if_zero = -np.maximum(np.log(x), LOWEST_LOG), -np.maximum(np.log1p(-x), LOWEST_LOG)
    loss = (if_one if pos_weight is None else if_one * pos_weight) * target + if_zero * (1.0 - target)
    return loss if weight is None else loss * weight


def _binary_gradient(grad: Block, x: Block, target: Block, weight: Block, pos_weight: Block, *, logits: bool) -> Block:
    if logits:
        positive = target if pos_weight is None else target * pos_weight
        slope = (positive + (1.0 - target)) / (1 + np.exp(-x)) - positive
    else:
        slope = (x - target) / np.maximum(x * (1 - x), 1e-12)
    return slope * (grad if weight is None else grad * weight)


_BINARY_CROSS_ENTROPY = Differentiable(device.Kernel(_binary_cross_entropy), x=_binary_gradient)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Probabilities against targets from 0 to 1. Logarithms stop at -100."""
    op = "binary_cross_entropy"
    each = _each(op, _BINARY_CROSS_ENTROPY, input, target, constant(op, "weight", weight), None, logits=False)
    losses.check_probabilities(stored(op, input))
    return reduced(op, each, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without its loss of precision."""
    op = "binary_cross_entropy_with_logits"
    weights = constant(op, "weight", weight), constant(op, "pos_weight", pos_weight)
    return reduced(op, _each(op, _BINARY_CROSS_ENTROPY, input, target, *weights, logits=True), reduction)


_IMPOSSIBLE = -1e30  # a log probability: minus infinity would give NaN gradients


@device.Kernel
def _ctc_step(stay: Block, move: Block, skip: Block, may_skip: Block, emitted: Block, running: Block) -> Block:
    paths = stay, move, np.where(may_skip, skip, _IMPOSSIBLE)
    peak = np.maximum(np.maximum(stay, move), paths[2])
    total = peak + np.log(sum(np.exp(each - peak) for each in paths)) + emitted
    return np.where(running, np.maximum(total, _IMPOSSIBLE), stay)


def _ctc_states(targets: Any, sizes: Array, blank: int, classes: int) -> Array:
    """Each target with a blank before, between and after its labels, as rows."""
    labels, used = np.asarray(targets), np.arange(sizes.max(initial=0)) < sizes[:, None]
    if labels.ndim == 2 and len(labels) == len(used) and labels.shape[1] >= used.shape[1]:
        labels = labels[:, : used.shape[1]][used]
    if labels.shape != (sizes.sum(),) or not np.isin([*labels, blank], np.arange(classes)).all():
        raise ValueError(f"ctc_loss: targets must be rows, or one run, of {sizes} labels, with blank below {classes}")
    states = np.full((len(sizes), 2 * used.shape[1] + 1), blank)
    states[:, 1::2][used] = labels
    return states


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
    lengths, sizes = (np.asarray(each).reshape(-1) for each in (input_lengths, target_lengths))
    if x.ndim != 3 or not len(lengths) == len(sizes) == x.shape[1] or not np.isin(lengths, range(len(x) + 1)).all():
        raise ValueError(f"ctc_loss: shape {given.shape} must be [T, N, C], with N lengths up to T, not {lengths}")
    states = _ctc_states(targets, sizes, blank, x.shape[2])
    places = np.arange(states.shape[1])
    may_skip = raw("ctc_loss", states != np.roll(states, 2, 1))
    running = Tensor(raw("ctc_loss", np.arange(len(x))[:, None, None] < lengths[:, None]))
    emitted = indexing.gather(x, 2, np.broadcast_to(states, (len(x), *states.shape)))
    alpha = as_tensor("ctc_loss", np.broadcast_to(np.where(places, _IMPOSSIBLE, 0), states.shape))
    for step in zip(concat.unbind(emitted), concat.unbind(running), strict=True):
        earlier = concat.pad(alpha, (2, 0), value=_IMPOSSIBLE)
        (alpha,) = launch(_ctc_step, (alpha, earlier[:, 1:-1], earlier[:, :-2], may_skip, *step))
    is_end = (places == 2 * sizes[:, None]) | (places == 2 * sizes[:, None] - 1)
    each = -logsumexp(logic.where(is_end, alpha, _IMPOSSIBLE), 1)
    each = logic.where(each > -_IMPOSSIBLE / 2, 0.0 if zero_infinity else math.inf, each)
    each = each / np.maximum(sizes, 1) if reduction == "mean" else each
    return reduced("ctc_loss", each if given.ndim == 3 else each[0], reduction)
