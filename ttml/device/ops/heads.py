"""Splitting a projection [B, 1, S, H * D] into attention's heads [B, H, S, D], and joining them again."""

from collections.abc import Sequence

from ttml.device.card.program import COPY, whole_tiles
from ttml.device.numerics.dtypes import promote
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.views import slice_dim, transpose, view_reshape
from ttml.device.runtime import on_card
from ttml.device.tensor import Tensor


def _head_views(tensor: Tensor, counts: Sequence[int]) -> list[Tensor]:
    shape, total = tensor.shape, sum(counts)
    if len(shape) != 4 or shape[1] != 1 or min(counts) < 1 or shape[3] % total:
        raise ValueError(f"heads: shape {shape} is not [B, 1, S, E] with E a multiple of {total} heads")
    heads = transpose(view_reshape(tensor, (shape[0], shape[2], total, shape[3] // total)), 1, 2)
    starts = [sum(counts[:number]) for number in range(len(counts))]
    return [slice_dim(heads, 1, start, start + count) for start, count in zip(starts, counts, strict=True)]


def _split_on_card(parts: Sequence[Tensor], tensor: Tensor, counts: Sequence[int]) -> None:
    limits = whole_tiles("head size", parts[0].shape[3])
    on_card.run("split_heads", [tensor], parts, **on_card.by_rows(tensor, COPY), limits=limits)


@on_card.declared_by(_split_on_card)
def split_heads(tensor: Tensor, counts: Sequence[int]) -> list[Tensor]:
    """Consecutive runs of `counts` heads, such as the queries, keys and values of one projection."""
    return _head_views(tensor, counts)


def _unfuse_on_card(parts: Sequence[Tensor], tensor: Tensor, counts: Sequence[int]) -> None:
    batch, _, positions, width = tensor.shape
    turned = on_card.step("transpose", [tensor], on_card.temporary((batch, 1, width, positions), tensor.dtype))
    on_card.step("transpose", [turned], parts[0])


unfuse_heads = on_card.declared_by(_unfuse_on_card)(_head_views)
"""`split_heads` into one run, as the gradient of fusing them: tt-train has two transposes for that."""


def _join_on_card(out: Tensor, parts: Sequence[Tensor]) -> None:
    """A program for each part, and then one to concatenate them."""
    joined = []
    for part in parts:
        batch, heads, positions, width = part.shape
        whole = out if len(parts) == 1 else on_card.temporary((batch, 1, positions, heads * width), part.dtype)
        details = on_card.by_rows(whole, COPY, "measured")
        joined.append(on_card.step("join_heads", [part], whole, **details, limits=whole_tiles("head size", width)))
    if len(parts) > 1:
        on_card.step("concat", joined, out, work=COPY)


@on_card.declared_by(_join_on_card)
def join_heads(parts: Sequence[Tensor]) -> Tensor:
    """The inverse of `split_heads`."""
    if len(parts[0].shape) != 4:
        raise ValueError(f"heads: shape {parts[0].shape} is not [B, H, S, D]")
    batch, _, positions, width = parts[0].shape
    counts = [part.shape[1] for part in parts]
    shape = (batch, 1, positions, sum(counts) * width)
    if len(parts) == 1:
        return view_reshape(transpose(parts[0], 1, 2), shape)
    out = empty(shape, promote(*(part.dtype for part in parts)))
    for view, part in zip(_head_views(out, counts), parts, strict=True):
        copy_into(view, part, "join_heads")
    return out
