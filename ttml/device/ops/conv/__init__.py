"""Convolution of [N, C, H, W]. Results are channels-last views.

This file checks the operands and declares the card's programs. The host computes by the method that `choice` picks.
"""

import numbers
from dataclasses import dataclass

from ttml.device import settings
from ttml.device.card.program import Matmul
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops import reductions
from ttml.device.ops.conv.choice import choose
from ttml.device.ops.conv.depthwise import Depthwise
from ttml.device.ops.conv.method import Method
from ttml.device.ops.conv.patches import SHORTEST_ROW, Pointwise
from ttml.device.ops.copies import dense
from ttml.device.ops.layer_checks import require_floats, require_vectors
from ttml.device.ops.views import permute, view_reshape
from ttml.device.ops.windows import CHANNELS_FIRST, CHANNELS_LAST, Slides, slide
from ttml.device.runtime import on_card
from ttml.device.runtime.launch import allocate
from ttml.device.runtime.replayed import replayed
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes


@dataclass(frozen=True, eq=False)
class Convolution:
    slides: Slides
    groups: int
    channels: int  # of the input, in each group
    method: Method

    @classmethod
    def of(cls, slides: Slides, x: Spec, weight: Spec, groups: int) -> "Convolution":
        filters, channels = weight.shape[:2]
        return cls(slides, groups, channels, choose(slides, x.shape[0], groups, channels, filters // groups, x.dtype))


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
    return Convolution.of((down, across), x, weight, groups)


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


@replayed
@on_card.declared_by(_conv2d_on_card)
def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Convolution) -> Tensor:
    """`x` and `weight` have one dtype."""
    (down, across), filters = conv.slides, weight.shape[0]
    out = on_card.new_result(make_spec((x.shape[0], down.places, across.places, filters), x.dtype))
    bias = bias and view_reshape(bias, (filters,))
    conv.method.forward(permute(x, CHANNELS_LAST), out, permute(weight, CHANNELS_LAST), bias)
    return permute(out, CHANNELS_FIRST)


@on_card.declared_by(on_card.share)
def channels_last(grad: Tensor) -> Tensor:
    """The upstream gradient as both backward functions take it."""
    return dense(permute(grad, CHANNELS_LAST))


def _weight_backward_on_card(out: Tensor, grad: Tensor, x: Tensor, conv: Convolution) -> None:
    pixels, patch, filters = _sizes(conv, grad.shape[0], grad.shape[3])
    _product_on_card("conv2d_backward_weight", [grad, x], out, conv.groups, (filters, pixels, patch))


@on_card.declared_by(_weight_backward_on_card)
def weight_backward(grad: Tensor, x: Tensor, conv: Convolution) -> Tensor:
    """The result lies in memory as the other two functions read a weight, and an optimizer keeps it so."""
    shape = (grad.shape[3], conv.channels, *(each.taps for each in conv.slides))
    out = allocate(make_spec(shape, FLOAT32, order=(2, 3, 0, 1) if type(conv.method) is Depthwise else CHANNELS_LAST))
    conv.method.weight_backward(grad, permute(x, CHANNELS_LAST), permute(out, CHANNELS_LAST))
    return out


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
    row = channels * (across.taps if across.dilation == 1 else 1)
    planar = conv.groups == 1 and row < min(SHORTEST_ROW, across.places) and type(conv.method) is not Pointwise
    out = allocate(make_spec(shape, grad.dtype, order=CHANNELS_FIRST if planar else None))
    conv.method.input_backward(grad, out, permute(weight, CHANNELS_LAST), bias and view_reshape(bias, (channels,)))
    return permute(out, CHANNELS_FIRST)


@replayed
def conv2d_backward(
    grad: Tensor, x: Tensor | None, weight: Tensor | None, bias: DataType | None, conv: Convolution
) -> list[Tensor | None]:
    """The gradients of the input, the weight and the bias, each given what it needs: `weight`, `x`, and a dtype."""
    grad = channels_last(grad)
    return [
        weight and input_backward(grad, weight, conv),
        x and weight_backward(grad, x, conv),
        None if bias is None else reductions.sum(grad, (0, 1, 2), dtype=bias),
    ]


@replayed
def spread(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Convolution) -> Tensor:
    """The transposed convolution of `x` [N, O, H, W]."""
    return input_backward(channels_last(x), weight, conv, bias)


@replayed
def correlate(y: Tensor, x: Tensor, conv: Convolution) -> Tensor:
    """The weight's gradient, from `y` [N, O, H, W]."""
    return weight_backward(channels_last(y), x, conv)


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
    return Convolution.of((down, across), result, weight, groups)
