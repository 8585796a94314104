"""Convolutions. Those of one and three axes, and the transposed ones, are made of `conv2d`'s parts."""

import functools
from collections.abc import Callable, Sequence

from ttml import device
from ttml.autograd.recording import record_bilinear, record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import conv, reductions
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.linalg import autocast
from ttml.device.ops.windows import Pair, pair
from ttml.ops.operands import as_tensor, optional, raw
from ttml.ops.views import view_reshaped

__all__ = ["conv2d"]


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

    return on_images("conv2d", input, convolve)
