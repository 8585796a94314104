"""`ttnn.experimental`."""

from typing import NoReturn

from ttml.device.ops import heads, views
from ttml.device.tensor import Tensor
from ttml.device.ttnn.calling import lacking, ttnn_op


@ttnn_op
def nlp_create_qkv_heads(
    q: Tensor,
    kv: Tensor | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """[B, 1, S, E] projections to [B, H, S, D] heads. Without `kv`, `q` holds the keys and values too."""
    groups = num_kv_heads or num_heads
    if kv is None:
        query, key, value = heads.split_heads(q, (num_heads, groups, groups))
    else:
        query, key, value = *heads.split_heads(q, (num_heads,)), *heads.split_heads(kv, (groups, groups))
    return query, views.transpose(key) if transpose_k_heads else key, value


@ttnn_op
def nlp_concat_heads(tensor: Tensor) -> Tensor:
    """[B, H, S, D] to [B, 1, S, H * D]."""
    return heads.join_heads([tensor])


create_qkv_heads, concat_heads = nlp_create_qkv_heads, nlp_concat_heads


def __getattr__(name: str) -> NoReturn:
    raise lacking("ttnn.experimental", name)
