"""The losses under the names, arguments and defaults of `torch.nn.functional`."""

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import distances, losses
from ttml.device.ops.losses import Classes, loss_dtype
from ttml.device.ops.views import permute, regroup
from ttml.ops import binary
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


def _smooth_l1(op: str, input: Tensor, target: Tensor, reduction: str, beta: float) -> Tensor:
    x, y = input.get_value(), target.get_value()
    losses.check_elementwise(op, x.spec, y.spec)
    each = record(
        distances.smooth_l1(x, y, beta, dtype=loss_dtype()),
        (input, lambda grad: distances.smooth_l1_backward(grad, x, y, beta, dtype=x.dtype)),
        (target, lambda grad: distances.smooth_l1_backward(grad, y, x, beta, dtype=y.dtype)),
    )
    return reduced(each, _checked(op, reduction))


@takes_operands
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Absolute differences."""
    return _smooth_l1("l1_loss", input, target, reduction, 0.0)


@takes_operands
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Quadratic in differences below `beta`, and linear beyond."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta is {beta}; give 0 or more")
    return _smooth_l1("smooth_l1_loss", input, target, reduction, float(beta))


@takes_operands
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Log-probabilities against probabilities, or their logarithms. "batchmean" gives the divergence of a row."""
    x, y = input.get_value(), target.get_value()
    losses.check_elementwise("kl_div", x.spec, y.spec)
    each = record(
        distances.kl_div(x, y, log_target=log_target, dtype=loss_dtype()),
        (input, lambda grad: distances.kl_div_backward(grad, y, log_target=log_target, dtype=x.dtype)),
        (target, lambda grad: distances.kl_div_target_backward(grad, x, y, log_target=log_target, dtype=y.dtype)),
    )
    if reduction == "batchmean":
        return binary.div(reduced(each, "sum"), (*x.shape, 1)[0])
    return reduced(each, _checked("kl_div", reduction))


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
