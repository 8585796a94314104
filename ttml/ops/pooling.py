"""Max and average pooling."""

from ttml.autograd.recording import needs_grad, record_linear
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import creation, pooling
from ttml.device.ops.windows import Pair, Slides, pair
from ttml.ops.conv import on_images
from ttml.ops.operands import apply_linear

__all__ = ["avg_pool2d", "max_pool2d"]


def _slides(
    op: str, images: Tensor, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Slides:
    taps = pair(op, "kernel_size", kernel_size)
    steps = taps if stride is None else pair(op, "stride", stride)
    settings = pooling.Pooling(taps, steps, pair(op, "padding", padding, 0), pair(op, "dilation", dilation), ceil_mode)
    return pooling.plan_pool(op, images.value.spec, settings)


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
        y, winners = pooling.max_pool2d(images.get_value(), slides, track=needs_grad(images))
        if winners is None:
            return Tensor(y)
        maps = (
            lambda x: pooling.at_winners(x, winners, slides),
            lambda g: pooling.max_pool2d_backward(g, winners, slides),
        )
        return record_linear("max_pool2d", y, (images, *maps))

    return on_images("max_pool2d", input, pooled)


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
            divisor = pooling.window_areas(slides, count_include_pad)
        else:
            divisor = creation.full((), divisor_override, FLOAT32)
        maps = (
            lambda x: pooling.avg_pool2d(x, slides, divisor),
            lambda g: pooling.avg_pool2d_backward(g, divisor, slides),
        )
        return apply_linear("avg_pool2d", images, *maps)

    return on_images("avg_pool2d", input, pooled)
