"""Two-dimensional convolution."""

from ttml import device
from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import conv, reductions
from ttml.device.ops.layer_checks import spec_of
from ttml.device.ops.matmul import autocast
from ttml.device.ops.windows import Pair, pair
from ttml.ops.layer_support import needing_gradients, on_images, optional, takes_operands


@takes_operands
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
        (x, w), b = autocast(images.get_value(), weight.get_value()), optional(bias)
        plan = conv.plan(x.spec, w.spec, spec_of(b), *settings)
        y = conv.conv2d(x, w, b, plan)
        for_input, for_weight, for_bias = needing_gradients(images, weight, bias)

        def backward(grad: device.Tensor) -> list[device.Tensor | None]:
            grad = conv.channels_last(grad)
            return [
                conv.input_backward(grad, w, plan) if for_input else None,
                conv.weight_backward(grad, x, plan) if for_weight else None,
                reductions.sum(grad, (0, 1, 2), dtype=b.dtype) if b and for_bias else None,
            ]

        return record_fused(y, (images, weight, bias), backward)

    return on_images("conv2d", input, convolve)
