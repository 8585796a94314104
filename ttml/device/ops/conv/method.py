"""What each of the host's ways to convolve supplies."""

from typing import Protocol

from ttml.device.tensor import Tensor


class Method(Protocol):
    """Images and their gradients are [N, H, W, C], and weights [O, KH, KW, C / groups]. Each function fills `out`.

    A method is immutable, and holds all that was planned for one set of shapes.
    """

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None: ...

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        """This is also the transposed convolution, which may add a `bias`."""

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None: ...
