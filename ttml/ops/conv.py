"""Two-dimensional convolution and pooling."""

import functools
from collections.abc import Callable, Sequence

from ttml import device
from ttml.autograd.recording import needs_grad, record_bilinear, record_fused, record_linear
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import conv, creation, reductions
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.linalg import autocast
from ttml.device.ops.windows import Pair, Slides, pair
from ttml.ops.operands import apply_linear, as_tensor, optional, raw
from ttml.ops.views import view_reshaped

__all__ = ["avg_pool2d", "conv2d", "max_pool2d"]


def _on_images(op: str, tensor: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of [N, C, H, W] to a batch, or to one image without the batch axis."""
    tensor = as_tensor(op, tensor)
    if len(tensor.shape) == 4:
        return function(tensor)
    if len(tensor.shape) != 3:
        raise ValueError(f"{op}: the input has shape {tensor.shape}; it must be [N, C, H, W] or [C, H, W]")
    result = function(view_reshaped(tensor, (1, *tensor.shape)))
    return view_reshaped(result, result.shape[1:])


def _as_product(plan: conv.Convolution, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` for higher derivatives, which are the same three functions on other operands."""
    x, w = images.value, weight.value
    functions = (
        lambda x, w: conv.conv2d(*autocast(x, w), None, plan),
        lambda grad, w: conv.input_backward(conv.channels_last(grad), w, plan),
        lambda grad, x: conv.weight_backward(conv.channels_last(grad), x, plan),
    )
    shift = None if bias is None else view_reshaped(bias, (w.shape[0], 1, 1))
    y = conv.conv2d(x, w, None if bias is None else bias.value, plan)
    return record_bilinear("conv2d", y, (images, weight, shift), x, w, functions)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate `input` [N, C, H, W] with `weight` [O, C / groups, KH, KW]. `padding` may be "valid" or "same"."""
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f"conv2d: padding is {padding!r}; give numbers, 'valid' or 'same'")
        margins = None if padding == "same" else (0, 0)
    else:
        margins = pair("conv2d", "padding", padding, least=0)
    settings = pair("conv2d", "stride", stride), margins, pair("conv2d", "dilation", dilation), groups

    def convolve(images: Tensor) -> Tensor:
        (x, w), b = autocast(images.get_value(), raw("conv2d", weight)), optional("conv2d", bias)
        plan = conv.plan_conv(x.spec, w.spec, spec_of(b), *settings)

        def backward(grad: device.Tensor, wanted: Sequence[bool]) -> list[device.Tensor | None]:
            grad = conv.channels_last(grad)
            return [
                conv.input_backward(grad, w, plan) if wanted[0] else None,
                conv.weight_backward(grad, x, plan) if wanted[1] else None,
                reductions.sum(grad, (0, 1, 2), dtype=b.dtype) if b and wanted[2] else None,
            ]

        y, operands = conv.conv2d(x, w, b, plan), (images, weight, bias)
        return record_fused("conv2d", y, operands, (x, w, b), backward, functools.partial(_as_product, plan))

    return _on_images("conv2d", input, convolve)


def _slides(
    op: str, images: Tensor, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Slides:
    taps = pair(op, "kernel_size", kernel_size)
    steps = taps if stride is None else pair(op, "stride", stride)
    pooling = conv.Pooling(taps, steps, pair(op, "padding", padding, 0), pair(op, "dilation", dilation), ceil_mode)
    return conv.plan_pool(op, images.value.spec, pooling)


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
        y, winners = conv.max_pool2d(images.get_value(), slides, track=needs_grad(images))
        if winners is None:
            return Tensor(y)
        maps = lambda x: conv.at_winners(x, winners, slides), lambda g: conv.max_pool2d_backward(g, winners, slides)
        return record_linear("max_pool2d", y, (images, *maps))

    return _on_images("max_pool2d", input, pooled)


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
            divisor = conv.window_areas(slides, count_include_pad)
        else:
            divisor = creation.full((), divisor_override, FLOAT32)
        maps = lambda x: conv.avg_pool2d(x, slides, divisor), lambda g: conv.avg_pool2d_backward(g, divisor, slides)
        return apply_linear("avg_pool2d", images, *maps)

    return _on_images("avg_pool2d", input, pooled)
