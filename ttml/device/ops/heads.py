"""Moving between [B, 1, S, H * D] and attention heads [B, H, S, D]."""

from collections.abc import Sequence

from ttml.device.card.program import COPY, whole_tiles
from ttml.device.numerics.dtypes import promote
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.views import regroup, slice_dim, transpose
from ttml.device.runtime import on_card
from ttml.device.tensor import Tensor


def _head_views(tensor: Tensor, counts: Sequence[int]) -> list[Tensor]:
    shape, total = tensor.shape, sum(counts)
    if len(shape) != 4 or shape[1] != 1 or min(counts) < 1 or shape[3] % total:
        raise ValueError(f"heads: shape {shape} is not [B, 1, S, E] with E a multiple of {total} heads")
    heads = transpose(regroup(tensor, (shape[0], shape[2], total, shape[3] // total)), 1, 2)
    starts = [sum(counts[:number]) for number in range(len(counts))]
    return [slice_dim(heads, 1, start, start + count) for start, count in zip(starts, counts, strict=True)]


def _split_on_card(parts: Sequence[Tensor], tensor: Tensor, counts: Sequence[int]) -> None:
    limits = whole_tiles("head size", parts[0].shape[3])
    on_card.run("split_heads", [tensor], parts, extent=tensor.shape, work=COPY, limits=limits)


@on_card.declared_by(_split_on_card)
def split_heads(tensor: Tensor, counts: Sequence[int]) -> list[Tensor]:
    """Consecutive runs of `counts` heads, such as the queries, keys and values of one projection."""
    return _head_views(tensor, counts)


def _join_on_card(out: Tensor, parts: Sequence[Tensor]) -> None:
    on_card.run("join_heads", parts, [out], work=COPY, limits=whole_tiles("head size", parts[0].shape[3]))


@on_card.declared_by(_join_on_card)
def join_heads(parts: Sequence[Tensor]) -> Tensor:
    """The inverse of `split_heads`."""
    if len(parts[0].shape) != 4:
        raise ValueError(f"heads: shape {parts[0].shape} is not [B, H, S, D]")
    batch, _, positions, width = parts[0].shape
    counts = [part.shape[1] for part in parts]
    shape = (batch, 1, positions, sum(counts) * width)
    if len(parts) == 1:
        return regroup(transpose(parts[0], 1, 2), shape)
    out = empty(shape, promote(*(part.dtype for part in parts)))
    for view, part in zip(_head_views(out, counts), parts, strict=True):
        copy_into(view, part, "join_heads")
    return out
