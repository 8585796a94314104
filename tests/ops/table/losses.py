"""The losses."""

import numpy as np

from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Row, exactly, floats, ints


def reduced(each, reduction):
    return {"none": lambda: each, "sum": each.sum, "mean": each.mean}[reduction]()


def nll_loss(logs, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    logs = np.moveaxis(logs, min(1, logs.ndim - 1), -1)
    classes = logs.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    soft = target.dtype.kind == "f"
    shares = np.moveaxis(target, min(1, target.ndim - 1), -1) if soft else target[..., None] == np.arange(classes)
    each = -(logs * weight * (shares * (1 - label_smoothing) + label_smoothing / classes)).sum(-1)
    if soft:
        return reduced(each, reduction)
    counted = target != ignore_index
    if reduction == "mean":
        return (each * counted).sum() / ((shares * weight).sum(-1) * counted).sum()
    return reduced(each * counted, reduction)


def cross_entropy(logits, target, *args, **keywords):
    logs = logits - np.log(np.exp(logits).sum(min(1, logits.ndim - 1), keepdims=True))
    return nll_loss(logs, target, *args, **keywords)


def mse_loss(a, b, reduction="mean"):
    return reduced((a - b) ** 2, reduction)


def binary_cross_entropy(p, target, weight=1, reduction="mean", pos_weight=1):
    return reduced(-weight * (pos_weight * target * np.log(p) + (1 - target) * np.log(1 - p)), reduction)


def by_token(function):
    """tt-train's cross-entropy or NLL from PyTorch's form of it."""

    def loss(prediction, target, reduce=1):
        reduction = ("none", "mean", "sum")[reduce]
        result = function(prediction.reshape(-1, prediction.shape[-1]), target.ravel(), reduction=reduction)
        return result.reshape((1, 1, 1, 1) if reduce else (*prediction.shape[:-1], 1))

    return loss


def with_long_targets(name):
    """PyTorch takes class indices as int64 only."""

    def peer(torch):
        function = getattr(torch.nn.functional, name)
        return lambda x, y, *args, **keywords: function(x, y if y.is_floating_point() else y.long(), *args, **keywords)

    return peer


def weights(*shape):
    return floats(*shape, low=0.5, high=2.0, grad=False)


def chances(*shape, grad=True):
    return floats(*shape, low=0.05, high=0.95, grad=grad)


def tokens(batch, positions, classes, *rest):
    return Call(floats(batch, 1, positions, classes), ints(batch, positions, high=classes), *rest)


CLASS_SAMPLES = [
    Call(floats(33, 10), ints(33)),
    Call(floats(2, 10, 3, 4), ints(2, 3, 4), weights(10), ignore_index=3, reduction="none"),
    Call(floats(4, 257), exactly([256, -100, 0, -100])),
    Call(floats(31, 10), ints(31), weights(10), ignore_index=2),
    Call(floats(10), ints(), reduction="sum"),
    Call(floats(32, 1), ints(32, high=1)),
    Call(floats(0, 10), ints(0), reduction="sum"),
]
BAD_CLASSES = [
    Bad(Call(floats(2, 2), exactly([0, 5])), IndexError, "class target 5 .* 0 to 1"),
    Bad(Call(floats(2, 2), exactly([-1, -100])), IndexError, "class target -1 .* 0 to 1"),
    Bad(Call(floats(2, 3, 10), ints(2, 3)), ValueError, r"classes second, needs targets \(2, 10\)"),
    Bad(Call(floats(2, 10), floats(2)), TypeError, "give integers"),
    Bad(Call(floats(2, 10), ints(2), weights(9)), ValueError, "weight has shape"),
    Bad(Call(floats(2, 10), ints(2), reduction="avg"), ValueError, "reduction is 'avg'"),
]
STRETCHED = Bad(Call(chances(4, 1), chances(4)), ValueError, r"\(4, 1\) and \(4,\) stretch each other")

ROWS = [
    Row(
        "cross_entropy",
        cross_entropy,
        [
            *CLASS_SAMPLES,
            Call(floats(31, 10), ints(31), weights(10), ignore_index=2, label_smoothing=0.2),
            Call(floats(3, 5, 2), chances(3, 5, 2), weights(5), label_smoothing=0.2),
        ],
        Call(floats(*SMALL), ints(32)),
        Call(floats(*LARGE), ints(1024)),
        [*BAD_CLASSES, Bad(Call(floats(2, 10), ints(2), label_smoothing=2), ValueError, "label_smoothing is 2")],
        peer=with_long_targets("cross_entropy"),
        float32=True,
    ),
    Row(
        "nll_loss",
        nll_loss,
        CLASS_SAMPLES,
        Call(floats(*SMALL), ints(32)),
        Call(floats(*LARGE), ints(1024)),
        BAD_CLASSES,
        peer=with_long_targets("nll_loss"),
        float32=True,
    ),
    Row(
        "mse_loss",
        mse_loss,
        [
            Call(floats(3, 33), floats(3, 33)),
            Call(floats(), floats(), reduction="none"),
            *(Call(floats(2, n), floats(2, n), reduction="sum") for n in SIZES),
        ],
        Call(floats(*SMALL), floats(*SMALL, grad=False)),
        Call(floats(*LARGE), floats(*LARGE, grad=False)),
        [STRETCHED],
        float32=True,
    ),
    Row(
        "binary_cross_entropy",
        binary_cross_entropy,
        [
            Call(chances(3, 33), chances(3, 33)),
            Call(chances(3, 5), chances(3, 5), weights(5), reduction="none"),
            Call(chances(0), chances(0), reduction="sum"),
        ],
        Call(chances(*SMALL), chances(*SMALL, grad=False)),
        Call(chances(*LARGE), chances(*LARGE, grad=False)),
        [STRETCHED, Bad(Call(exactly([0.5, 1.5]), chances(2)), ValueError, "has 1.5, which is no probability")],
        float32=True,
    ),
    Row(
        "binary_cross_entropy_with_logits",
        lambda x, *args, **keywords: binary_cross_entropy(1 / (1 + np.exp(-x)), *args, **keywords),
        [
            Call(floats(3, 33), chances(3, 33)),
            Call(floats(3, 5), chances(3, 5), weights(3, 1), reduction="none", pos_weight=weights(5)),
            Call(floats(257), chances(257), reduction="sum"),
        ],
        Call(floats(*SMALL), chances(*SMALL, grad=False)),
        Call(floats(*LARGE), chances(*LARGE, grad=False)),
        [STRETCHED, Bad(Call(floats(5), chances(5), weights(3, 5)), ValueError, "weight of shape")],
        float32=True,
    ),
    Row(
        "ops.loss.cross_entropy_loss",
        by_token(cross_entropy),
        [tokens(2, 3, 33), tokens(2, 33, 5, 0), tokens(31, 1, 257, 2)],
        tokens(1, *SMALL),
        tokens(4, 256, 1024),
        [
            Bad(Call(floats(2, 1, 3, 10), ints(2, 1, 1, 3)), RuntimeError, r"\[B, 1, S, V\] and \[B, S\]"),
            Bad(Call(floats(1, 1, 1, 2), exactly([[-100]])), IndexError, "class target -100"),
        ],
        peer=lambda torch: by_token(with_long_targets("cross_entropy")(torch)),
        float32=True,
    ),
    Row(
        "ops.loss.nll_loss",
        by_token(nll_loss),
        [tokens(2, 3, 33), Call(floats(3, 1, 1, 5), exactly([4, -100, 0]))],
        tokens(1, *SMALL),
        tokens(4, 256, 1024),
        [Bad(tokens(2, 3, 5, 2), RuntimeError, "only MEAN"), Bad(Call(floats(2, 10), ints(3)), ValueError, "each row")],
        peer=lambda torch: by_token(with_long_targets("nll_loss")(torch)),
        float32=True,
    ),
    Row(
        "ops.loss.mse_loss",
        lambda a, b: mse_loss(a, b).reshape(1, 1, 1, 1),
        [Call(floats(2, 1, 3, 33), floats(2, 1, 3, 33))],
        Call(floats(1, 1, *SMALL), floats(1, 1, *SMALL, grad=False)),
        Call(floats(1, 1, *LARGE), floats(1, 1, *LARGE, grad=False)),
        [Bad(Call(floats(3), floats(3), 0), RuntimeError, "only MEAN")],
        peer=lambda torch: lambda a, b: torch.nn.functional.mse_loss(a, b).reshape(1, 1, 1, 1),
        float32=True,
    ),
]
