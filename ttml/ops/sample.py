"""Choosing the next token."""

from collections.abc import Sequence

from ttml import device
from ttml.autograd.tensor import Tensor
from ttml.device.ops.sample import rows_at, sample
from ttml.ops.layer_support import optional, takes_operands


@takes_operands
def sample_op(
    logits: Tensor,
    temperature: float,
    seed: int,
    logits_mask: Tensor | device.Tensor | None = None,
    seed_axes: Sequence[int] | None = None,
    positions: Tensor | device.Tensor | None = None,
) -> Tensor:
    """A UINT32 token for each row of `logits` [..., V], in shape [..., 1]. Temperature 0 takes the largest.

    `logits_mask` is subtracted. With `positions`, one for each sequence, only those rows are drawn: [B, 1, 1, 1].
    On a mesh, chips draw different noise along `seed_axes` and wherever their logits differ.
    """
    scores, rows = logits.get_value(), optional(positions)
    scores = scores if rows is None else rows_at(scores, rows)
    return Tensor(sample(scores, temperature, seed, optional(logits_mask), seed_axes or ()))
