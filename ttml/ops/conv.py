"""Convolutions. Those of one and three axes, and the transposed ones, are made of `conv2d`'s parts."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ttml import device
from ttml.autograd.recording import record_bilinear, record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops import conv
from ttml.device.ops.conv import patches
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.linalg import autocast
from ttml.device.ops.windows import CHANNELS_LAST, Pair, Slide, Slides, by_axis, framed, pair, slide, windows
from ttml.ops import concat, views
from ttml.ops.indexing import getitem
from ttml.ops.operands import Size, apply_linear, as_tensor, optional, raw
from ttml.ops.views import view_reshaped

__all__ = ["col2im", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "im2col"]


def on_images(op: str, tensor: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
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
        lambda grad, w: conv.spread(grad, w, None, plan),
        lambda grad, x: conv.correlate(grad, x, plan),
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
        margins: tuple[int, ...] | None = None if padding == "same" else (0, 0)
    else:
        margins = pair("conv2d", "padding", padding, least=0)
    settings = pair("conv2d", "stride", stride), margins, pair("conv2d", "dilation", dilation), groups

    def convolve(images: Tensor) -> Tensor:
        (x, w), b = autocast(images.get_value(), raw("conv2d", weight)), optional("conv2d", bias)
        plan = conv.plan_conv(x.spec, w.spec, spec_of(b), *settings)

        def backward(grad: device.Tensor, wanted: Sequence[bool]) -> list[device.Tensor | None]:
            of_bias = b.dtype if b and wanted[2] else None
            return conv.conv2d_backward(grad, x if wanted[1] else None, w if wanted[0] else None, of_bias, plan)

        y, operands = conv.conv2d(x, w, b, plan), (images, weight, bias)
        return record_fused("conv2d", y, operands, (x, w, b), backward, functools.partial(_as_product, plan))

    return on_images("conv2d", input, convolve)


def _with_axes(op: str, axes: int, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    x, w = as_tensor(op, input), as_tensor(op, weight)
    if x.ndim - axes not in (1, 2) or w.ndim != axes + 2:
        raise ValueError(
            f"{op}: the input {x.shape} must have rank {axes + 1} or {axes + 2}, and the weight {w.shape} {axes + 2}"
        )
    return x, w


def as_row(tensor: Tensor) -> Tensor:
    """A signal as an image of height one."""
    return view_reshaped(tensor, (*tensor.shape[:-1], 1, tensor.shape[-1]))


def from_row(tensor: Tensor) -> Tensor:
    return view_reshaped(tensor, (*tensor.shape[:-2], tensor.shape[-1]))


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` along one axis: `input` is [N, C, L], and `weight` [O, C / groups, K]."""
    x, w = map(as_row, _with_axes("conv1d", 1, input, weight))
    margins = padding if isinstance(padding, str) else (0, *by_axis("conv1d", "padding", padding, 1, 0))
    steps, gaps = (1, *by_axis("conv1d", "stride", stride, 1)), (1, *by_axis("conv1d", "dilation", dilation, 1))
    return from_row(conv2d(x, w, bias, steps, margins, gaps, groups))


def _depths(places: int, taps: int, stride: int, dilation: int) -> Array:
    """The plane of a padded volume that each tap sees at each place."""
    return np.add.outer(np.arange(places) * stride, np.arange(taps) * dilation)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` along three axes: `input` is [N, C, D, H, W], and `weight` [O, C / groups, KD, KH, KW]."""
    x, w = _with_axes("conv3d", 3, input, weight)
    (step, *steps), (gap, *gaps) = by_axis("conv3d", "stride", stride, 3), by_axis("conv3d", "dilation", dilation, 3)
    (*batch, channels, depth, height, width), (filters, inputs, taps, *kernel) = x.shape, w.shape
    if isinstance(padding, str):
        reach = (taps - 1) * gap * (padding == "same")
        ends, margins = (reach // 2, reach - reach // 2), padding
        if padding == "same" and step != 1:
            raise ValueError(f"conv3d: padding 'same' needs stride 1, not {stride}; give the padding as numbers")
    else:
        end, *margins = by_axis("conv3d", "padding", padding, 3, 0)  # type: ignore[assignment]
        ends = end, end
    # The planes that a window covers are the channels of one image.
    places = slide("conv3d", depth, taps, step, gap, ends).places
    planes = getitem(concat.pad(x, (0, 0, 0, 0, *ends)), (..., _depths(places, taps, step, gap), *[slice(None)] * 2))
    images = view_reshaped(views.transpose(planes, -5, -4), (math.prod(batch) * places, channels * taps, height, width))
    y = conv2d(images, view_reshaped(w, (filters, inputs * taps, *kernel)), bias, steps, margins, gaps, groups)
    return views.transpose(view_reshaped(y, (*batch, places, *y.shape[1:])), -4, -3)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """The transpose of `conv2d`, which enlarges by `stride`. `weight` is [C, O / groups, KH, KW]."""
    op = "conv_transpose2d"
    steps, gaps = pair(op, "stride", stride), pair(op, "dilation", dilation)
    margins, extras = pair(op, "padding", padding, 0), pair(op, "output_padding", output_padding, 0)

    def spread(images: Tensor) -> Tensor:
        (x, w), b = autocast(images.get_value(), raw(op, weight)), optional(op, bias)
        plan = conv.plan_transposed(x.spec, w.spec, spec_of(b), steps, margins, extras, gaps, groups)
        functions = (
            lambda x, w: conv.spread(x, w, None, plan),
            lambda grad, w: conv.conv2d(*autocast(grad, w), None, plan),
            lambda grad, x: conv.correlate(x, grad, plan),
        )
        shift = None if bias is None else view_reshaped(as_tensor(op, bias), (-1, 1, 1))
        y = conv.spread(x, w, b, plan)
        return record_bilinear(op, y, (images, weight, shift), x, w, functions)

    return on_images(op, input, spread)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """The transpose of `conv1d`. `weight` is [C, O / groups, K]."""
    op = "conv_transpose1d"
    x, w = map(as_row, _with_axes(op, 1, input, weight))
    steps, gaps = (1, *by_axis(op, "stride", stride, 1)), (1, *by_axis(op, "dilation", dilation, 1))
    margins, extras = by_axis(op, "padding", padding, 1, 0), by_axis(op, "output_padding", output_padding, 1, 0)
    return from_row(conv_transpose2d(x, w, bias, steps, (0, *margins), (0, *extras), groups, gaps))


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """The transpose of `conv3d`. `weight` is [C, O / groups, KD, KH, KW]."""
    op = "conv_transpose3d"
    x, w = _with_axes(op, 3, input, weight)
    (step, *steps), (gap, *gaps) = by_axis(op, "stride", stride, 3), by_axis(op, "dilation", dilation, 3)
    end, *margins = by_axis(op, "padding", padding, 3, 0)
    extra, *extras = by_axis(op, "output_padding", output_padding, 3, 0)
    (*batch, channels, places, height, width), (inputs, filters, taps, *kernel) = x.shape, w.shape
    depth = conv.transposed_size(op, places, taps, step, end, extra, gap)
    # Each plane is an image, whose channels are then added to the planes that its window covers.
    images = view_reshaped(views.transpose(x, -4, -3), (math.prod(batch) * places, channels, height, width))
    w = view_reshaped(views.transpose(w, 1, 2), (inputs, taps * filters, *kernel))
    sent = views.permute(conv_transpose2d(images, w, None, steps, margins, extras, groups, gaps), *CHANNELS_LAST)
    area, across = sent.shape[1:3], math.prod(sent.shape[1:3]) * groups
    by_tap = view_reshaped(views.to(sent, FLOAT32), (math.prod(batch), places, across, taps, 1, filters))
    slides = Slide(depth, taps, step, gap, end, places), Slide(across, 1, 1, 1, 0, across)
    maps = lambda sent: patches.add_windows(sent, slides), lambda grad: windows(framed(grad, slides, 0), slides)
    total = apply_linear(op, views.permute(by_tap, 3, 4, 0, 1, 2, 5), *maps)
    y = view_reshaped(total, (*batch, depth, *area, groups * filters))
    y = y if bias is None else y + view_reshaped(as_tensor(op, bias), (groups * filters,))
    return views.to(views.movedim(y, -1, -4), x.dtype)


def _patch_slides(
    op: str, area: Sequence[int], kernel_size: Pair, dilation: Pair, padding: Pair, stride: Pair
) -> Slides:
    window = pair(op, "kernel_size", kernel_size), pair(op, "stride", stride), pair(op, "dilation", dilation)
    margins = [(pad, pad) for pad in pair(op, "padding", padding, 0)]
    down, across = (slide(op, *each) for each in zip(area, *window, margins, strict=True))
    return down, across


def im2col(input: Tensor, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1) -> Tensor:
    """The patches that a convolution sees, as [N, C * KH * KW, places]. PyTorch calls it `F.unfold`."""

    def unfolded(images: Tensor) -> Tensor:
        slides = _patch_slides("im2col", images.shape[2:], kernel_size, dilation, padding, stride)
        return apply_linear("im2col", images, lambda x: patches.im2col(x, slides), lambda g: patches.col2im(g, slides))

    return on_images("im2col", input, unfolded)


def col2im(
    input: Tensor, output_size: Pair, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1
) -> Tensor:
    """The transpose of `im2col`: patches are added up where they overlap. PyTorch calls it `F.fold`."""
    x, area = as_tensor("col2im", input), pair("col2im", "output_size", output_size)
    down, across = slides = _patch_slides("col2im", area, kernel_size, dilation, padding, stride)
    taps, places = down.taps * across.taps, down.places * across.places
    if x.ndim not in (2, 3) or x.shape[-2] % taps or x.shape[-1] != places:
        raise ValueError(f"col2im: the input has shape {x.shape}; these settings need [N, C * {taps}, {places}]")
    maps = lambda x: patches.col2im(x, slides), lambda grad: patches.im2col(grad, slides)
    images = apply_linear("col2im", view_reshaped(x, (1, *x.shape)[-3:]), *maps)
    return view_reshaped(images, images.shape[-1 - x.ndim :])
