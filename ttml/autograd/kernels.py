"""Users' own kernels, launched on Tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ttml import device
from ttml.autograd import function
from ttml.autograd.graph import thread
from ttml.autograd.recording import record_several
from ttml.autograd.tensor import Tensor

LAUNCH_KEYWORDS = ("dtype", "shape", "groups")


class kernel:
    """Decorates a NumPy function over a block of rows, making it one device program that takes and returns Tensors.

    Operands and keywords are those of `device.Kernel`. Raw tensors give raw results, and several results a tuple.
    `gradient` makes it differentiable.
    """

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = device.Kernel(forward)
        self._backward: device.Kernel | None = None
        functools.update_wrapper(self, forward)

    def gradient(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the kernel `backward(*grads, *operands, **constants)`, with a result for each Tensor operand."""
        self._backward = device.Kernel(backward)
        return backward

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            raise TypeError(f"kernel {self._forward.definition.name}: takes no out=, as values never change")
        constants = {name: value for name, value in keywords.items() if name not in LAUNCH_KEYWORDS}
        raw = [each.value if isinstance(each, Tensor) else each for each in operands]
        tensors = [each for each in operands if isinstance(each, Tensor)]
        results: Sequence[Any] = self._forward.launch(raw, keywords)
        if tensors or not any(isinstance(each, device.Tensor) for each in raw):
            shapes = [each.shape for each in tensors]
            # Inside a Function, a kernel with no gradient leaves that to the Function's backward.
            tracked = tensors if self._backward or not thread.forwarding else []
            results = record_several(results, tracked, lambda grads: self._gradients([*grads, *raw], constants, shapes))
        return results[0] if len(results) == 1 else tuple(results)

    def _gradients(
        self, operands: Sequence[Any], constants: dict[str, Any], shapes: Sequence[device.Shape]
    ) -> Sequence[device.Tensor | None]:
        name = self._forward.definition.name
        if self._backward is None:
            raise RuntimeError(
                f"backward: kernel {name} has no gradient; give it one with @{name}.gradient, or detach()"
            )
        return function.as_gradients(f"{name}'s gradient", self._backward.launch(operands, dict(constants)), shapes)
