"""Token embedding."""

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import embedding as lookup
from ttml.device.ops.views import regroup


def embedding(tensor: Tensor, weight: Tensor) -> Tensor:
    """Ids [B, 1, 1, S] and a table [1, 1, V, E] give [B, 1, S, E]."""
    ids = regroup(tensor.value, (tensor.shape[0], 1, tensor.shape[-1]))
    rows = weight.shape[-2]
    table = regroup(weight.value, weight.shape[-2:])
    return record(lookup.embedding(ids, table), (weight, lambda grad: lookup.embedding_backward(grad, ids, rows)))
