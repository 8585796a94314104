"""ttml: tt-train without the card."""

from ttml import autograd, device, ops
from ttml.autograd import NamedParameters, Tensor, no_grad
from ttml.device import numerics

__all__ = ["NamedParameters", "Tensor", "autograd", "device", "no_grad", "numerics", "ops"]
