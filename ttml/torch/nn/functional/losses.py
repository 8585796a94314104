"""Losses. All but the newest take `size_average` and `reduce`, PyTorch's older spelling of `reduction`."""

import math

import ttml
from ttml import Tensor
from ttml.torch.nn.functional.layers import pairwise_distance

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
]

Flag = bool | None


def chosen_reduction(size_average: Flag, reduce: Flag, reduction: str) -> str:
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce == 0 else "sum" if size_average == 0 else "mean"


def _reduced(each: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}; give 'none', 'mean' or 'sum'")
    return each if reduction == "none" else each.mean() if reduction == "mean" else each.sum()


def _weighted(each: Tensor, weight: Tensor, reduction: str) -> Tensor:
    return (each * weight).sum() / weight.sum() if reduction == "mean" else _reduced(each * weight, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.cross_entropy(
        input, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
    )


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.nll_loss(input, target, weight, ignore_index=ignore_index, reduction=reduction)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.binary_cross_entropy(input, target, weight, reduction=reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.binary_cross_entropy_with_logits(input, target, weight, reduction=reduction, pos_weight=pos_weight)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.kl_div(input, target, reduction=reduction, log_target=log_target)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None:
        return ttml.mse_loss(input, target, reduction=reduction)
    return _weighted(ttml.mse_loss(input, target, reduction="none"), weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None:
        return ttml.l1_loss(input, target, reduction=reduction)
    return _weighted(ttml.l1_loss(input, target, reduction="none"), weight, reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    reduction = chosen_reduction(size_average, reduce, reduction)
    return ttml.smooth_l1_loss(input, target, reduction=reduction, beta=beta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    if weight is None:
        return ttml.smooth_l1_loss(input, target, reduction=reduction, beta=delta) * delta
    return _reduced(huber_loss(input, target, "none", delta) * weight, reduction)


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    return _reduced(ttml.softplus(-input * target), chosen_reduction(size_average, reduce, reduction))


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    each = ttml.clamp(margin - target * (input1 - input2), 0, None)
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    each = ttml.where(target != -1, input, 0.0) + ttml.where(target != 1, ttml.clamp(margin - input, 0, None), 0.0)
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    cosine = ttml.cosine_similarity(input1, input2, -1)
    each = ttml.where(target == 1, 1 - cosine, ttml.where(target == -1, ttml.clamp(cosine - margin, 0, None), 0.0))
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = ttml.minimum(far, pairwise_distance(positive, negative, p, eps))
    each = ttml.clamp(margin + pairwise_distance(anchor, positive, p, eps) - far, 0, None)
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """A variance below `eps` counts as `eps`, and still gets the gradient."""
    var = var if isinstance(var, Tensor) else ttml.tensor(float(var))
    if var.numel() and (least := var.min().item()) < 0:
        raise ValueError(f"gaussian_nll_loss: var holds {least}; a variance is zero or more")
    var = var[..., None] if var.shape == input.shape[:-1] else var
    var = var - var.detach() + var.detach().clamp(eps)
    return _reduced(0.5 * (var.log() + (input - target) ** 2 / var + full * math.log(math.tau)), reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Flag = None,
    eps: float = 1e-8,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    each = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:  # Stirling's formula for the factorial
        n = target.clamp(1)
        each = each + ttml.where(target > 1, n * n.log() - n + 0.5 * (math.tau * n).log(), 0.0)
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    right = target.reshape(*input.shape[:-1], 1)
    each = (ttml.relu(margin - input.gather(-1, right) + input) ** p).scatter(-1, right, 0.0).mean(-1)
    return _reduced(
        each if weight is None else each * weight[target], chosen_reduction(size_average, reduce, reduction)
    )


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    each = ttml.binary_cross_entropy_with_logits(input, target.to(input.dtype), weight, reduction="none").mean(-1)
    return _reduced(each, chosen_reduction(size_average, reduce, reduction))
