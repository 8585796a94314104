"""Losses, one value for each row or element."""

import numpy as np

from ttml.device.dtypes import FLOAT32, Array
from ttml.device.kernel import COLUMN, Kernel
from ttml.device.ops.host import check_range, run_on_host
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block


def _check_targets(targets: Array, classes: int) -> None:
    check_range("cross_entropy", "class target", targets, classes)


@Kernel
def _cross_entropy(logits: Block, target: Block, column: Block) -> tuple[Block, Block]:
    highest = logits.max(axis=-1, keepdims=True)
    log_total = np.log(np.exp(logits - highest).sum(axis=-1, keepdims=True))
    chosen = np.where(column == target, logits, 0).sum(axis=-1, keepdims=True)
    return (highest - chosen) + log_total, highest + log_total


def cross_entropy(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss and log-sum-exp in float32, for `logits` [..., V] and `targets` [..., 1]."""
    if targets.dtype.is_floating_point:
        raise TypeError(f"cross_entropy: class targets are {targets.dtype.name}; give integers")
    run_on_host(_check_targets, (targets, logits.shape[-1]))
    losses, log_sums = _cross_entropy.several(logits, targets, COLUMN, dtype=FLOAT32)
    return losses, log_sums


@Kernel
def _cross_entropy_backward(grad: Block, logits: Block, log_sum: Block, target: Block, column: Block) -> Block:
    return (np.exp(logits - log_sum) - (column == target)) * grad


def cross_entropy_backward(grad: Tensor, logits: Tensor, log_sums: Tensor, targets: Tensor) -> Tensor:
    return _cross_entropy_backward(grad, logits, log_sums, targets, COLUMN, dtype=logits.dtype)


@Kernel
def squared_error(a: Block, b: Block) -> Block:
    return np.square(a - b)


@Kernel
def squared_error_backward(grad: Block, a: Block, b: Block) -> Block:
    return 2 * (a - b) * grad
