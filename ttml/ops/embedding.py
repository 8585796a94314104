"""Token embedding."""

from ttml import device
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import embedding as table
from ttml.device.ops.views import regroup
from ttml.ops.layer_support import takes_operands

__all__ = ["embedding"]


def look_up(ids: device.Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    found, rows = table.embedding(ids, weight.get_value()), weight.shape[-2]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is out of range for a table of {rows} rows")
    padding_row = None if padding_idx is None else padding_idx % rows
    return record(found, (weight, lambda grad: table.embedding_backward(grad, ids, rows, padding_row)))


@takes_operands
def embedding(tensor: Tensor, weight: Tensor) -> Tensor:
    """Ids [B, 1, 1, S] and a table [1, 1, V, E] give [B, 1, S, E]. Ids of any other shape give [*ids, E]."""
    ids, shape = tensor.value, tensor.shape
    return look_up(regroup(ids, (shape[0], 1, shape[3])) if len(shape) == 4 and shape[1:3] == (1, 1) else ids, weight)
