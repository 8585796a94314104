"""Two-dimensional pooling."""

from ttml.autograd.recording import needs_grad, record
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import creation, pool
from ttml.device.ops.windows import Pair, Slides, pair
from ttml.ops.layer_support import on_images, takes_operands


def _slides(
    op: str, images: Tensor, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Slides:
    taps = pair(op, "kernel_size", kernel_size)
    steps = taps if stride is None else pair(op, "stride", stride)
    pooling = pool.Pooling(taps, steps, pair(op, "padding", padding, 0), pair(op, "dilation", dilation), ceil_mode)
    return pool.plan(op, images.value.spec, pooling)


@takes_operands
def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window of `input` [N, C, H, W]. Of equal values, the first gets the gradient."""

    def pooled(images: Tensor) -> Tensor:
        slides = _slides("max_pool2d", images, kernel_size, stride, padding, dilation, ceil_mode)
        y, winners = pool.max_pool2d(images.get_value(), slides, track=needs_grad(images))
        if winners is None:
            return Tensor(y)
        return record(y, (images, lambda grad: pool.max_pool2d_backward(grad, winners, slides)))

    return on_images("max_pool2d", input, pooled)


@takes_operands
def avg_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `input` [N, C, H, W]."""
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override is 0; give another number, or None for the window's area")

    def pooled(images: Tensor) -> Tensor:
        slides = _slides("avg_pool2d", images, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is None:
            divisor = pool.window_areas(slides, count_include_pad)
        else:
            divisor = creation.full((), divisor_override, FLOAT32)
        y = pool.avg_pool2d(images.get_value(), slides, divisor)
        return record(y, (images, lambda grad: pool.avg_pool2d_backward(grad, divisor, slides)))

    return on_images("avg_pool2d", input, pooled)
