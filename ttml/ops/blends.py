"""The three-operand steps of hand-written optimizers and moving averages."""

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops import binary, blends
from ttml.ops.operands import Operand, raw, raw_or_number

__all__ = ["addcdiv", "addcmul", "lerp"]


def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    """input + weight times (end - input)."""
    a, b, share = raw("lerp", input), raw("lerp", end), raw_or_number("lerp", weight)
    share = float(share) if isinstance(share, int) else share
    return record(
        blends.lerp(a, b, share),
        (input, lambda grad: blends.start_backward(grad, share)),
        (end, lambda grad: binary.multiply(grad, share)),
        (weight, lambda grad: blends.weight_backward(grad, a, b)),
    )


def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """input + value times tensor1 times tensor2, as floats."""
    a, b, scale = raw("addcmul", tensor1), raw("addcmul", tensor2), float(value)
    return record(
        blends.addcmul(raw("addcmul", input), a, b, scale),
        (input, unchanged),
        (tensor1, lambda grad: blends.factor_backward(grad, b, scale)),
        (tensor2, lambda grad: blends.factor_backward(grad, a, scale)),
    )


def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """input + value times tensor1 over tensor2."""
    a, b, scale = raw("addcdiv", tensor1), raw("addcdiv", tensor2), float(value)
    return record(
        blends.addcdiv(raw("addcdiv", input), a, b, scale),
        (input, unchanged),
        (tensor1, lambda grad: blends.dividend_backward(grad, b, scale)),
        (tensor2, lambda grad: blends.divisor_backward(grad, a, b, scale)),
    )
