"""The Tensor that users hold: a device tensor, its gradient, and its place in the graph."""

from __future__ import annotations

import weakref
from typing import Any

from ttml import device
from ttml.autograd import graph
from ttml.autograd.graph import BackwardPass, Node
from ttml.autograd.methods import TensorMethods
from ttml.device.dtypes import Array
from ttml.device.ops import binary, copies, creation


class Tensor(TensorMethods):
    """`value` is the raw device tensor. It is never written to: an update gives the Tensor a new one."""

    raw_grad: device.Tensor | None = None
    node: Node | None = None  # set exactly when the tensor requires a gradient

    def __init__(self, value: device.Tensor, requires_grad: bool = False) -> None:
        self.value = value
        if requires_grad:
            self.requires_grad = True

    @staticmethod
    def from_numpy(
        numpy_tensor: Array, layout: device.Layout = device.Layout.TILE, new_type: device.DataType | None = None
    ) -> Tensor:
        return Tensor(device.from_numpy(numpy_tensor, new_type, layout))

    def to_numpy(self) -> Array:
        return self.value.to_numpy()

    def item(self) -> Any:
        return self.value.item()

    @property
    def tensor(self) -> Tensor:
        """Itself, so that a Tensor and a Parameter can be treated alike."""
        return self

    @property
    def shape(self) -> device.Shape:
        return self.value.spec.shape

    @property
    def dtype(self) -> device.DataType:
        return self.value.spec.dtype

    @property
    def requires_grad(self) -> bool:
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required and not self.dtype.is_floating_point:
            raise TypeError(f"requires_grad: a {self.dtype.name} tensor has no gradient; cast it to a float first")
        if required != self.requires_grad:
            self.attach(Node(self.value.spec) if required else None)

    @property
    def is_leaf(self) -> bool:
        return self.node is None or self.node.backward is None

    @property
    def grad(self) -> Tensor | None:
        return None if self.raw_grad is None else Tensor(self.raw_grad)

    def attach(self, node: Node | None) -> None:
        """Become the tensor whose gradient `node` carries."""
        if self.node is not None:
            self.node.owner = graph.no_owner
        self.node = node
        if node is not None:
            node.owner = weakref.ref(self)

    def get_value(self) -> device.Tensor:
        return self.value

    def set_value(self, value: device.Tensor) -> None:
        before, self.value = self.value.spec, value
        changed = value.spec.shape != before.shape or value.spec.dtype is not before.dtype
        if changed and self.node is not None and self.is_leaf:
            self.attach(Node(value.spec))

    def assign(self, other: Tensor) -> None:
        """Take `other`'s values, in this tensor's dtype."""
        self.set_value(copies.typecast(other.value, self.dtype))

    def backward(self, retain_graph: bool = False, *, gradient: Tensor | None = None) -> None:
        """Add this tensor's gradient to that of everything it came from. It starts from ones, for any shape."""
        if self.node is None:
            raise RuntimeError(
                "backward: this tensor needs no gradient; set requires_grad on an input, outside no_grad"
            )
        if gradient is not None and gradient.shape != self.shape:
            raise ValueError(f"backward: a gradient of shape {gradient.shape} does not match shape {self.shape}")
        backward_pass = BackwardPass()
        backward_pass.send(self.node, creation.ones_like(self.value) if gradient is None else gradient.value)
        backward_pass.run(retain_graph)

    def _accumulate(self, gradient: device.Tensor) -> None:
        self.raw_grad = gradient if self.raw_grad is None else binary.add(self.raw_grad, gradient)


TensorPtr = Tensor


class NamedParameters(dict[str, Tensor]):
    """Tensors by name."""
