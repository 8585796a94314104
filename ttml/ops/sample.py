"""Choosing the next token."""

from collections.abc import Sequence

from ttml import device
from ttml.autograd.tensor import Tensor
from ttml.device.ops.sample import rows_at, sample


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
    """
    if seed_axes:
        raise NotImplementedError(f"sample: seed_axes is {seed_axes}, but every device draws alike here; leave it None")
    mask, rows = (each.value if isinstance(each, Tensor) else each for each in (logits_mask, positions))
    return Tensor(sample(logits.value if rows is None else rows_at(logits.value, rows), temperature, seed, mask))
