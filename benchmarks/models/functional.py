"""The functions that `resnet`, `lstm` and `moe` are written in, so that each is one text for all frameworks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.workloads import RMS_EPSILON

Array = Any
Parameters = Mapping[str, Array]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Spelling:
    """Each framework's own best function for each job."""

    linear: Callable[[Array, Array], Array]
    embedding: Callable[[Array, Array], Array]  # the rows of a table, given second, that the ids name
    relu: Callable[[Array], Array]
    softmax: Callable[[Array], Array]
    rms_norm: Callable[[Array, Array], Array]
    attend: Callable[[Array, Array, Array], Array]  # causally, on [B, S, heads, head size]
    top_k: Callable[[Array, int], tuple[Array, Array]]
    arange: Callable[[int], Array]
    add_rows: Callable[[int, Array, Array], Array]  # into so many rows of zeros, where an index says
    lstm: Callable[[Array, Sequence[Sequence[Array]]], Array]  # of [B, S, F] from zeros, with PyTorch's four weights
    images: Callable[[Array], Array]  # [N, C, H, W], as the next three take it
    conv: Callable[[Array, Array, int], Array]  # with a stride, and half the filter as padding
    batch_norm: Callable[[Array, Array, Array], Array]  # by the batch's statistics, and keeping none
    mean_pixel: Callable[[Array], Array]

    @staticmethod
    def like_torch(library: Any, functional: Any) -> "Spelling":
        def attend(*parts: Array) -> Array:
            by_head = (each.transpose(1, 2) for each in parts)
            return functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

        def add_rows(count: int, index: Array, rows: Array) -> Array:
            return library.zeros(count, rows.shape[1], dtype=rows.dtype).index_add(0, index, rows)

        def lstm(x: Array, layers: Sequence[Sequence[Array]]) -> Array:
            zeros = library.zeros(len(layers), len(x), layers[0][1].shape[1], dtype=x.dtype)
            weights = [weight for layer in layers for weight in layer]
            return library.lstm(x, (zeros, zeros), weights, True, len(layers), 0.0, True, False, True)[0]

        return Spelling(
            functional.linear,
            functional.embedding,
            functional.relu,
            softmax=lambda x: functional.softmax(x, -1),
            rms_norm=lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, RMS_EPSILON),
            attend=attend,
            top_k=library.topk,
            arange=library.arange,
            add_rows=add_rows,
            lstm=lstm,
            images=lambda x: x,
            conv=lambda x, weight, stride: functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2),
            batch_norm=lambda x, gamma, beta: functional.batch_norm(x, None, None, gamma, beta, training=True),
            mean_pixel=lambda x: x.mean((2, 3)),
        )
