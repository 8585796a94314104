"""Losses, with the arguments of `torch.nn.functional`."""

import operator
from enum import IntEnum
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.graph import Linear, RawFunction
from ttml.autograd.kernels import Differentiable, launch
from ttml.autograd.recording import record_fused, record_unary
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.mesh import Shard, shards
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import collectives, losses, reductions
from ttml.device.ops.elementwise import divide
from ttml.device.ops.layer_checks import require_floats, require_vectors, spec_of
from ttml.device.ops.losses import Classes, loss_dtype
from ttml.device.ops.reductions import log_softmax
from ttml.device.ops.views import view_reshape
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes
from ttml.ops import elementwise, views
from ttml.ops.operands import apply_linear, as_tensor, constant, raw, shape_of, stored
from ttml.ops.views import view_reshaped

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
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


@planner
def _plan_reduced(op: str, spec: Spec, reduction: str, keepdim: bool) -> tuple[RawFunction, Any]:
    """What computes it, and what its `Linear` node saves."""
    reduce, count = (reductions.mean, spec.size) if _checked(op, reduction) == "mean" else (reductions.sum, 1)
    maps = lambda x: reduce(x, keepdim=keepdim, dtype=loss_dtype()), lambda grad: divide.binary(grad, max(count, 1))
    return reductions.plan_total(reduction, spec, tuple(range(len(spec.shape))), keepdim, loss_dtype()), [maps]


def reduced(op: str, each: Tensor, reduction: str, keepdim: bool = False) -> Tensor:
    if reduction == "none":
        return each
    total, maps = _plan_reduced(op, (x := each.value).spec, reduction, keepdim)
    return record_unary(Linear, op, total(x), each, maps)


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


def class_loss(op: str, scores: Tensor, classes: Classes, shape: Sizes | None = None) -> Tensor:
    """In `shape`, or else with the rank of `scores`."""
    if shards.sharding_of(x := raw(op, scores)):
        scores = _with_every_class(as_tensor(op, scores), classes.targets)
        x = raw(op, scores)
    loss, kept = losses.class_loss(x, classes)
    own = loss.spec.shape

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [losses.class_loss_backward(view_reshape(grad, own), x, classes, kept)]

    def composition(scores: Tensor) -> Tensor:
        kernel, operands, keywords = losses.class_loss_launch(classes)
        return view_reshaped(launch(kernel, (scores, *operands), keywords)[0], own if shape is None else shape)

    return record_fused(
        op, loss if shape is None else view_reshape(loss, shape), (scores,), (x,), backward, composition
    )


def _classes_last(op: str, scores: Tensor) -> Tensor:
    if not scores.ndim:
        raise ValueError(f"{op}: the input is a scalar; it must be [C], [N, C] or [N, C, ...]")
    return scores if scores.ndim <= 2 else views.movedim(scores, 1, -1)


@planner
def _plan_targets(op: str, input: Sizes, given: Spec, reduction: str) -> tuple[Spec, Sizes]:
    """The targets as a column, and the loss's shape."""
    rows = device.Shape((input[0], *input[2:]) if len(input) > 1 else ())
    if given.shape != rows:
        raise ValueError(f"{op}: input {input}, with classes second, needs targets {rows}, not {given.shape}")
    return given.view((*rows, 1), (*given.strides, 0)), rows if _checked(op, reduction) == "none" else ()


def _against_indices(
    op: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    given, shape = stored(op, target), shape_of(op, input)
    scores = input if len(shape) == 2 else _classes_last(op, as_tensor(op, input))
    column, result = _plan_targets(op, shape, given.spec, reduction)
    weights = None if weight is None else constant(op, "weight", weight)
    ignored = operator.index(ignore_index)
    classes = Classes(view_of(given, column), op == "cross_entropy", reduction, ignored, weights, smoothing or None)
    return class_loss(op, scores, classes, result)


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
    target, smoothing = as_tensor("cross_entropy", target), float(label_smoothing)
    if target.value.spec.is_float and target.shape == (input := as_tensor("cross_entropy", input)).shape:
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
    if x.spec is not y.spec or not x.spec.is_float or device.Tensor in map(type, more):
        losses.check_elementwise(op, x.spec, y.spec, *[each.spec for each in more if isinstance(each, device.Tensor)])
    if x.spec.dtype is y.spec.dtype is FLOAT32 and not (special or constants):  # no result needs a dtype of its own
        return kernel((input, target, *more), (x, y, *more)) if more else kernel.binary(input, target, x, y)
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
