"""The losses under the names, arguments and defaults of `torch.nn.functional`."""

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import losses
from ttml.device.ops.losses import Classes
from ttml.device.ops.views import permute, regroup
from ttml.ops.layer_support import constant, regrouped, takes_operands
from ttml.ops.loss import binary_loss, class_loss, reduced, squared_error


def _checked(op: str, reduction: str) -> str:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: reduction is {reduction!r}; give 'none', 'mean' or 'sum'")
    return reduction


def _classes_last(op: str, scores: Tensor) -> Tensor:
    rank = len(scores.shape)
    if not rank:
        raise ValueError(f"{op}: the input is a scalar; it must be [C], [N, C] or [N, C, ...]")
    if rank <= 2:
        return scores
    moved = permute(scores.value, (0, *range(2, rank), 1))
    return record(moved, (scores, lambda grad: permute(grad, (0, rank - 1, *range(1, rank - 1)))))


def _against_indices(
    op: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    scores = _classes_last(op, input)
    rows = scores.shape[:-1]
    if target.shape != rows:
        raise ValueError(f"{op}: input {input.shape}, with classes second, needs targets {rows}, not {target.shape}")
    targets, weights = regroup(target.value, (*rows, 1)), constant(op, "weight", weight)
    classes = Classes(targets, op == "cross_entropy", _checked(op, reduction), ignore_index, weights, smoothing or None)
    return regrouped(class_loss(scores, classes), rows if reduction == "none" else ())


def _against_probabilities(input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    scores, shares = _classes_last("cross_entropy", input), _classes_last("cross_entropy", target)
    x = scores.get_value()
    operands = x, shares.get_value(), constant("cross_entropy", "weight", weight), smoothing
    each = record(
        losses.soft_cross_entropy(*operands),
        (scores, lambda grad: losses.soft_cross_entropy_backward(grad, *operands, of_target=False, dtype=x.dtype)),
        (shares, lambda grad: losses.soft_cross_entropy_backward(grad, *operands, of_target=True)),
    )
    return regrouped(each, scores.shape[:-1])


@takes_operands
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
    smoothing = float(label_smoothing)
    if target.dtype.is_floating_point and target.shape == input.shape:
        return reduced(_against_probabilities(input, target, weight, smoothing), _checked("cross_entropy", reduction))
    return _against_indices("cross_entropy", input, target, weight, ignore_index, reduction, smoothing)


@takes_operands
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Log-probabilities [N, C, ...] against class indices [N, ...]."""
    return _against_indices("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


@takes_operands
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Squared differences."""
    return reduced(squared_error(input, target), _checked("mse_loss", reduction))


@takes_operands
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Probabilities against targets from 0 to 1. Logarithms stop at -100."""
    op = "binary_cross_entropy"
    return reduced(binary_loss(op, input, target, weight, None, logits=False), _checked(op, reduction))


@takes_operands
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
    return reduced(binary_loss(op, input, target, weight, pos_weight, logits=True), _checked(op, reduction))
