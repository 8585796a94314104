"""Convolution of [N, C, H, W]. Results are channels-last views.

In general it is a matmul of patches, a few images at a time. `depthwise` and `winograd` are faster where they apply.
Which of them the host runs is hidden from the card.
"""

import math
import numbers
from collections.abc import Iterator
from typing import NamedTuple

from ttml.device import settings
from ttml.device.card.program import Matmul
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops.conv import depthwise, winograd
from ttml.device.ops.copies import copy, copy_into, dense, typecast
from ttml.device.ops.layer_checks import require_floats, require_vectors
from ttml.device.ops.linalg import as_weight, is_plain_product, matmul
from ttml.device.ops.views import permute, slice_dim, transpose, view_reshape
from ttml.device.ops.windows import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Slides,
    framed,
    largest_part,
    overlap_add,
    slide,
    windows,
)
from ttml.device.runtime import on_card
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes

BY_TAP = (2, 3, 0, 1)  # a weight as [KH, KW, O, C]
PATCH_ELEMENTS = 2**21  # copied out at once: enough for a full-speed matmul, few enough to stay in cache
CACHED_ELEMENTS = 2**16  # of the patches that one thread keeps to itself
FEWEST_PIXELS = 256  # but fewer than these would not repay packing the filters
SHORTEST_ROW = 16  # a patch whose rows are shorter is copied plane by plane instead


class Convolution(NamedTuple):
    slides: Slides
    groups: int
    channels: int  # of the input, in each group
    planar: bool
    step: int  # images at a time
    part: int  # images in each part of `map_over_batch`
    is_depthwise: bool = False
    tile: int | None = None  # the side of Winograd's tiles

    @property
    def is_pointwise(self) -> bool:
        """Whether the images are their own patches."""
        return all(each.taps == each.stride == 1 and each.places == each.size for each in self.slides)


@planner
def plan_conv(
    x: Spec, weight: Spec, bias: Spec | None, stride: Sizes, padding: Sizes | None, dilation: Sizes, groups: int
) -> Convolution:
    """A `padding` of None keeps the size of the images."""
    require_floats("conv2d", input=x, weight=weight)
    if len(weight.shape) != 4 or 0 in weight.shape[2:]:
        raise ValueError(f"conv2d: the weight has shape {weight.shape}; it must be [out, in / groups, height, width]")
    filters, channels, *kernel = weight.shape
    if not isinstance(groups, numbers.Integral) or groups < 1 or filters % groups or channels * groups != x.shape[1]:
        raise ValueError(
            f"conv2d: a weight of shape {weight.shape} with groups={groups} does not fit {x.shape[1]} input channels; "
            "it must be [out, in / groups, height, width], with out a multiple of groups"
        )
    require_vectors("conv2d", filters, bias=bias)
    if padding is None and stride != (1, 1):
        raise ValueError(f"conv2d: padding 'same' needs stride 1, not {stride}; give the padding as numbers")
    reaches = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    margins = [(pad, pad) for pad in padding] if padding else [(reach // 2, reach - reach // 2) for reach in reaches]
    down, across = (slide("conv2d", *each) for each in zip(x.shape[2:], kernel, stride, dilation, margins, strict=True))
    row = channels * (across.taps if groups == across.dilation == 1 else 1)
    each_image = down.places * across.places * down.taps * across.taps * x.shape[1]
    rounds = max(ceil_div(x.shape[0] * each_image, PATCH_ELEMENTS), 1)
    step = max(ceil_div(x.shape[0], rounds), 1)
    fitting = max(CACHED_ELEMENTS // max(each_image, 1), ceil_div(FEWEST_PIXELS, down.places * across.places))
    planar, part = row < min(SHORTEST_ROW, across.places), largest_part(x.shape[0], min(fitting, step))
    conv = Convolution((down, across), groups, channels, planar, step, part)
    if not (x.size and weight.size):
        return conv
    if is_plain_product() and channels == 1 and filters == groups >= depthwise.FEWEST_CHANNELS:
        part = largest_part(x.shape[0], CACHED_ELEMENTS * x.shape[0] // x.size)
        return conv._replace(is_depthwise=True, planar=False, part=part)
    if conv.is_pointwise:
        return conv._replace(planar=False, step=x.shape[0], part=x.shape[0])
    if is_plain_product() and groups == 1 and (tile := winograd.best_tile(conv.slides, x, filters)):
        return conv._replace(tile=tile, planar=False)
    return conv


def _batches(conv: Convolution, *tensors: Tensor) -> Iterator[list[Tensor]]:
    for start in range(0, max(tensors[0].shape[0], 1), conv.step):
        yield [slice_dim(tensor, 0, start, start + conv.step) for tensor in tensors]


def _by_group(images: Tensor, groups: int) -> Tensor:
    """Dense images [N, H, W, C] as the matrices [G, N * H * W, C / G]."""
    batch, height, width, channels = images.shape
    return transpose(view_reshape(images, (batch * height * width, groups, channels // groups)), 0, 1)


def _dense_channels_last(tensor: Tensor) -> Tensor:
    return dense(permute(tensor, CHANNELS_LAST))


def _filters(weight: Tensor, groups: int) -> Tensor:
    """[G, O / G, KH * KW * C / G], in the order of a patch."""
    filters, channels, height, width = weight.shape
    return view_reshape(_dense_channels_last(weight), (groups, filters // groups, height * width * channels))


def _filters_by_tap(weight: Tensor) -> Tensor:
    """A depthwise convolution's, as [KH, KW, O]."""
    return dense(view_reshape(permute(weight, BY_TAP), (*weight.shape[2:], weight.shape[0])))


def _new_patches(conv: Convolution, batch: int, dtype: DataType) -> tuple[Tensor, Tensor]:
    """Room for patches, seen as matrices [G, N * OH * OW, KH * KW * C / G] and as [KH, KW, N, OH, OW, G, C / G]."""
    down, across = conv.slides
    shape = (conv.groups, batch * down.places * across.places, down.taps * across.taps * conv.channels)
    matrices = allocate(make_spec(shape, dtype, order=(0, 2, 1) if conv.planar else None))
    split = view_reshape(
        matrices, (conv.groups, batch, down.places, across.places, down.taps, across.taps, conv.channels)
    )
    return matrices, permute(split, (4, 5, 1, 2, 3, 0, 6))


def _patches(images: Tensor, conv: Convolution) -> Tensor:
    if conv.is_pointwise:
        return _by_group(images, conv.groups)
    matrices, by_tap = _new_patches(conv, images.shape[0], images.dtype)
    seen = windows(framed(images, conv.slides, 0, conv.planar), conv.slides)
    source = view_reshape(seen, by_tap.shape)
    # With the groups first, the last two axes are pixels by channels: the tiles that the card would move.
    copy_into(permute(by_tap, (5, 0, 1, 2, 3, 4, 6)), permute(source, (5, 0, 1, 2, 3, 4, 6)), "unfold")
    return matrices


def _convolve(conv: Convolution, x: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    for images, result in _batches(conv, x, out):
        matmul(_patches(images, conv), filters, transpose_b=True, bias=bias, out=_by_group(result, conv.groups))


def _product_on_card(name: str, reads: list[Tensor | None], out: Tensor, groups: int, sizes: Sizes) -> None:
    """One product for each group, of `sizes` rows, depth and columns. Patches are gathered in L1, and take no DRAM."""
    (rows, depth, columns), config = sizes, settings.current().compute
    work = Matmul((groups, rows, columns), ceil_div(depth, TILE_SIDE), config.math_fidelity)
    on_card.run(name, reads, [out], extent=work.shape, float32_dst=config.fp32_dest_acc_en, work=work)


def _sizes(conv: Convolution, batch: int, filters: int) -> tuple[int, int, int]:
    """In one group: the output's pixels, a patch's values, and the filters."""
    down, across = conv.slides
    return batch * down.places * across.places, down.taps * across.taps * conv.channels, filters // conv.groups


def _conv2d_on_card(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, conv: Convolution) -> None:
    _product_on_card("conv2d", [x, weight, bias], out, conv.groups, _sizes(conv, x.shape[0], weight.shape[0]))


@on_card.declared_by(_conv2d_on_card)
def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Convolution) -> Tensor:
    """`x` and `weight` have one dtype."""
    (down, across), images, filters = conv.slides, permute(x, CHANNELS_LAST), weight.shape[0]
    out = on_card.new_result(make_spec((x.shape[0], down.places, across.places, filters), x.dtype))
    bias = bias and view_reshape(bias, (filters,))
    if conv.tile:
        winograd.forward(conv.slides, conv.tile, images, out, _dense_channels_last(weight), bias)
    elif conv.is_depthwise:
        shared = _filters_by_tap(weight), bias
        map_over_batch(depthwise.forward, (conv.slides,), (conv.part,), (images, out), shared)
    else:
        bias = bias and view_reshape(bias, (conv.groups, 1, filters // conv.groups))
        shared = as_weight(_filters(weight, conv.groups)), bias
        map_over_batch(_convolve, (conv,), (conv.part,), (images, out), shared)
    return permute(out, CHANNELS_FIRST)


@on_card.declared_by(on_card.share)
def channels_last(grad: Tensor) -> Tensor:
    """The upstream gradient as both backward functions take it."""
    return _dense_channels_last(grad)


def _weight_backward_on_card(out: Tensor, grad: Tensor, x: Tensor, conv: Convolution) -> None:
    pixels, patch, filters = _sizes(conv, grad.shape[0], grad.shape[3])
    _product_on_card("conv2d_backward_weight", [grad, x], out, conv.groups, (filters, pixels, patch))


@on_card.declared_by(_weight_backward_on_card)
def weight_backward(grad: Tensor, x: Tensor, conv: Convolution) -> Tensor:
    """The result lies in memory as the other two functions read a weight, and an optimizer keeps it so."""
    (down, across), filters, x = conv.slides, grad.shape[3], permute(x, CHANNELS_LAST)
    shape = (filters, conv.channels, down.taps, across.taps)
    out = allocate(make_spec(shape, FLOAT32, order=BY_TAP if conv.is_depthwise else CHANNELS_LAST))
    if conv.tile:
        winograd.weight_backward(conv.slides, conv.tile, grad, x, _dense_channels_last(out))
    elif conv.is_depthwise:
        depthwise.weight_backward(conv.slides, grad, x, _filters_by_tap(out))
    else:
        total = _filters(out, conv.groups)
        for number, (images, upstream) in enumerate(_batches(conv, x, grad)):
            left, right = _by_group(upstream, conv.groups), _patches(images, conv)
            matmul(left, right, transpose_a=True, bias=total if number else None, out=total)
    return out


@Kernel
def _fold(total: Block, sent: Block) -> Block:
    return sent if total is None else total + sent


@Kernel
def _unpad(x: Block, bias: Block) -> Block:
    return x if bias is None else x + bias


def _send_back(conv: Convolution, grad: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
    for upstream, images in _batches(conv, grad, out):
        matrices, by_tap = _new_patches(conv, images.shape[0], FLOAT32)
        matmul(_by_group(upstream, conv.groups), filters, out=matrices)
        sent = view_reshape(by_tap, (*by_tap.shape[:5], images.shape[3]))
        _unpad(overlap_add(_fold, sent, (), images.shape, conv.slides, conv.planar), bias, out=images)


def _input_backward_on_card(
    out: Tensor, grad: Tensor, weight: Tensor, conv: Convolution, bias: Tensor | None = None
) -> None:
    pixels, patch, filters = _sizes(conv, grad.shape[0], grad.shape[3])
    _product_on_card("conv2d_backward_input", [grad, weight, bias], out, conv.groups, (pixels, filters, patch))


@on_card.declared_by(_input_backward_on_card)
def input_backward(grad: Tensor, weight: Tensor, conv: Convolution, bias: Tensor | None = None) -> Tensor:
    """This is also the transposed convolution, which may add a `bias`."""
    (down, across), channels = conv.slides, conv.groups * conv.channels
    shape = (grad.shape[0], down.size, across.size, channels)
    out = allocate(make_spec(shape, grad.dtype, order=CHANNELS_FIRST if conv.planar else None))
    bias = bias and view_reshape(bias, (channels,))
    if conv.tile:
        winograd.input_backward(conv.slides, conv.tile, grad, out, _dense_channels_last(weight), bias)
    elif conv.is_depthwise:
        shared = _filters_by_tap(weight), bias
        map_over_batch(depthwise.input_backward, (conv.slides,), (conv.part,), (grad, out), shared)
    elif conv.is_pointwise:
        filters, bias = as_weight(_filters(weight, conv.groups)), bias and view_reshape(bias, (conv.groups, 1, -1))
        matmul(_by_group(grad, conv.groups), filters, bias=bias, out=_by_group(out, conv.groups))
    else:
        map_over_batch(_send_back, (conv,), (conv.part,), (grad, out), (as_weight(_filters(weight, conv.groups)), bias))
    return permute(out, CHANNELS_FIRST)


def transposed_size(op: str, size: int, taps: int, stride: int, padding: int, extra: int, dilation: int) -> int:
    if extra >= max(stride, dilation):
        raise ValueError(f"{op}: output_padding {extra} must be less than the stride {stride} or dilation {dilation}")
    result = (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding + extra
    if min(size, result) < 1:
        raise ValueError(f"{op}: {size} pixels with padding {padding} leave {result}; pad less")
    return result


@planner
def plan_transposed(
    x: Spec, weight: Spec, bias: Spec | None, stride: Sizes, padding: Sizes, extra: Sizes, dilation: Sizes, groups: int
) -> Convolution:
    """The convolution whose results are shaped like `x`, so that its `input_backward` is the transposed one."""
    op = "conv_transpose2d"
    if len(weight.shape) != 4 or weight.shape[0] != x.shape[1] or groups < 1 or x.shape[1] % groups:
        raise ValueError(
            f"{op}: a weight of shape {weight.shape} with groups={groups} does not fit {x.shape[1]} input channels; "
            "it must be [in, out / groups, height, width], with in a multiple of groups"
        )
    require_floats(op, input=x, weight=weight)
    require_vectors(op, weight.shape[1] * groups, bias=bias)
    by_axes = zip(x.shape[2:], weight.shape[2:], stride, padding, extra, dilation, strict=True)
    result = make_spec((x.shape[0], weight.shape[1] * groups, *(transposed_size(op, *n) for n in by_axes)), x.dtype)
    conv = plan_conv(result, weight, None, stride, padding, dilation, groups)
    down, across = (each._replace(places=size) for each, size in zip(conv.slides, x.shape[2:], strict=True))
    return conv._replace(slides=(down, across))


def im2col(x: Tensor, slides: Slides) -> Tensor:
    """[N, C, H, W] to [N, C * KH * KW, OH * OW]."""
    seen = permute(windows(framed(permute(x, CHANNELS_LAST), slides, 0, planar=True), slides), (2, 5, 0, 1, 3, 4))
    shape = x.shape[0], math.prod(seen.shape[1:4]), math.prod(seen.shape[4:])
    return view_reshape(copy(seen, name="unfold"), shape)


def col2im(patches: Tensor, slides: Slides) -> Tensor:
    """The transpose of `im2col`."""
    (down, across), (batch, rows, _) = slides, patches.shape
    channels = rows // (down.taps * across.taps)
    split = view_reshape(patches, (batch, channels, down.taps, across.taps, down.places, across.places))
    shape = (batch, down.size, across.size, channels)
    images = overlap_add(_fold, permute(split, (2, 3, 0, 4, 5, 1)), (), shape, slides, planar=True)
    return typecast(permute(images, CHANNELS_FIRST), patches.dtype)
