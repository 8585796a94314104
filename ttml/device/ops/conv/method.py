"""What each of the host's ways to convolve supplies, and how they share out a weight's gradient."""

from collections.abc import Callable
from typing import Any, Protocol

from ttml.device import engines
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.concat import unstack
from ttml.device.ops.views import view_reshape
from ttml.device.ops.windows import largest_part
from ttml.device.runtime.capture import PARTS_PER_THREAD, map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import thread_count
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec
from ttml.device.tensor.strides import memory_order


class Method(Protocol):
    """Images and their gradients are [N, H, W, C], and weights [O, KH, KW, C / groups]. Each function fills `out`.

    A method is immutable, and holds all that was planned for one set of shapes.
    """

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None: ...

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        """This is also the transposed convolution, which may add a `bias`. An `out` of few channels may be planar."""

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None: ...


MOST_PARTS = 16  # of a batch whose gradients one kernel adds up


def runs_parts() -> bool:
    """Whether the engine runs a part's jobs with no Python between them, so that small ones cost nothing more."""
    return hasattr(engines.current(), "compile_batch")


def runs_coarse_parts(batch: int) -> bool:
    """Whether the engine would give each of the threads an equal part of `batch`."""
    coarse_part = getattr(engines.current(), "coarse_part", None)
    return bool(coarse_part and coarse_part((batch,), (1,)) == (batch / thread_count(),))


def images_in_part(batch: int, most: int) -> int:
    """Up to `most`, and few enough that each thread has a part, and so keeps what it writes in its own cache."""
    return largest_part(batch, min(most, batch // thread_count()))


def count_parts(batch: int, most: int) -> int | None:
    """Into how many equal parts, up to `most`, to cut a batch. None if they cannot keep the threads evenly busy."""
    if not runs_parts():
        return None
    threads = thread_count()
    most = min(most, batch, MOST_PARTS, PARTS_PER_THREAD * threads if threads > 1 else 1)
    return next((count for count in range(most - most % threads, 0, -threads) if not batch % count), None)


@Kernel
def _add_parts(*parts: Block) -> Block:
    return sum(parts[1:], parts[0])


def _weight_parts(function: Callable[..., None], constant: Any, *by_part: Tensor) -> None:
    for each in zip(*(unstack(tensor, 0) for tensor in by_part), strict=True):
        function(constant, *each)


def sum_over_batch(
    function: Callable[..., None], constant: Any, parts: int, grad: Tensor, images: Tensor, out: Tensor
) -> None:
    """`function(constant, grad, images, out)`, as a sum over parts of the batch that each stay in a thread's cache."""
    order = (0, *(1 + axis for axis in memory_order(out.spec.strides)))
    totals = allocate(make_spec((parts, *out.shape), FLOAT32, order=order))
    split = [view_reshape(each, (parts, each.shape[0] // parts, *each.shape[1:])) for each in (grad, images)]
    map_over_batch(_weight_parts, (function, constant), (1,), (*split, totals))
    _add_parts(*unstack(totals, 0), out=out)
