"""The Tensor that users hold: a device tensor, its gradient, and its place in the graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Self, overload

import numpy as np

from ttml import device
from ttml.autograd import arrays, graph, views
from ttml.autograd.arrays import Composer, Mapper, PreferredPrecision
from ttml.autograd.backward import gradient_nodes, new_pass, with_graph
from ttml.autograd.context import enable_grad, no_grad
from ttml.autograd.graph import Identity, ManualResult, Node, thread
from ttml.autograd.hooks import HookHandle, check_hooked
from ttml.autograd.methods import TensorMethods
from ttml.device import settings
from ttml.device.numerics.dtypes import BOOL, FLOAT32, INT32, Array
from ttml.device.ops import casts, copies, creation, unrounded
from ttml.device.runtime import dry
from ttml.device.tensor.strides import normalize_dim


@settings.planner
def _under_hardware() -> bool:
    return settings.current().numerics == "hardware"


@dry.restored
class Tensor(TensorMethods, views.Shared):
    """`value` is the raw device tensor. While anything else can read that, an update gives the Tensor a new one."""

    value: device.Tensor
    raw_grad: device.Tensor | None = None
    node: Node | None = None  # set exactly when the tensor requires a gradient
    _given_grad: weakref.ref[device.Tensor] | None = None  # a gradient that the user set, and backward() starts from
    _leaf_node: Node | None = None  # of a frozen leaf, so that its hooks and earlier graphs count once it thaws
    _grad_alias: weakref.ref[Tensor] | None = None  # the latest `x.grad`

    def __init__(self, value: Any = None, requires_grad: bool | int = False, *sizes: int) -> None:
        """Wraps a device tensor. As in PyTorch, `Tensor(data)` and `Tensor(2, 3)` make a float32 one."""
        if not isinstance(value, device.Tensor):
            if not isinstance(requires_grad, bool):
                sizes, requires_grad = (requires_grad, *sizes), False
            self.value = creation.empty((0,)) if value is None else arrays.from_sizes_or_data(FLOAT32, value, *sizes)
            self._made_from(value)
        else:
            self.value = value
        if requires_grad:
            self.requires_grad = True

    def _made_from(self, data: Any) -> None:
        """`ttml.torch` replaces this, to share an array's memory as PyTorch's constructor does."""

    @staticmethod
    def from_numpy(
        numpy_tensor: Array,
        layout: device.Layout = device.Layout.TILE,
        new_type: device.DataType | None = None,
        mapper: Mapper | None = None,
    ) -> Tensor:
        """A copy of a float32, bfloat16, int32 or uint32 array, in its own dtype unless `new_type` is given."""
        return Tensor(arrays.upload(numpy_tensor, layout, new_type, mapper))

    def to_numpy(
        self,
        new_type: device.DataType | None = None,
        composer: Composer | None = None,
        precision: PreferredPrecision | None = None,
    ) -> Array:
        """A copy of the values. bfloat16 comes back as float32 unless `new_type` or `precision` asks for it."""
        return arrays.download(self.value, new_type, composer, precision)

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

    def get_shape(self) -> device.Shape:
        return self.value.spec.shape

    def get_rank(self) -> int:
        return len(self.value.spec.shape)

    def to_string(self) -> str:
        return repr(self)

    # Python and NumPy: sizes, conversions and printing

    @property
    def ndim(self) -> int:
        return len(self.value.spec.shape)

    def dim(self) -> int:
        return len(self.value.spec.shape)

    def numel(self) -> int:
        return self.value.spec.size

    @overload
    def size(self) -> device.Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> device.Shape | int:
        shape = self.value.spec.shape
        return shape if dim is None else shape[normalize_dim("size", dim, len(shape))]

    def is_floating_point(self) -> bool:
        return self.value.dtype.is_floating_point

    def numpy(self) -> Array:
        """A copy of the values."""
        return self.value.to_numpy()

    def tolist(self) -> Any:
        return self.value.to_numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor's values are on the device, so an array of them is always a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_wrap__(self: Any, array: Any, *_: Any) -> Any:
        """The result of a NumPy function such as `np.exp(x)`, which no gradient can pass through."""
        if self.requires_grad and thread.recording:
            raise RuntimeError("a NumPy function would cut this tensor's gradient; use ttml's, or detach() it")
        return type(self)(device.from_numpy(array))

    def __len__(self) -> int:
        if not self.value.spec.shape:
            raise TypeError("len: a tensor of shape () has no length; use item()")
        return self.value.spec.shape[0]

    def __bool__(self) -> bool:
        if self.value.spec.size > 1 and self.value.dtype is not BOOL:  # tt-train's scripts write `if bias:`
            return True
        if self.value.spec.size != 1:
            raise ValueError(
                f"the truth value of a tensor of shape {self.value.shape} is ambiguous; use any() or all()"
            )
        return bool(self.value.item())

    def __float__(self) -> float:
        return float(self.value.item())

    def __int__(self) -> int:
        return int(self.value.item())

    def __index__(self) -> int:
        if self.is_floating_point() or self.value.spec.size != 1:
            raise TypeError(f"only an integer tensor of one element is a Python index, not {self.value}")
        return int(self.value.item())

    def __format__(self, spec: str) -> str:
        """A tensor of shape () is its number, and with a format such as `.4f` so is any of one element."""
        is_number = spec or not (self.value.spec.shape or dry.active())
        return format(self.value.item(), spec) if is_number else repr(self)

    def __repr__(self) -> str:
        shape, dtype = self.value.shape, self.value.dtype
        try:
            array = self.value.to_numpy()
        except RuntimeError:  # a dry run has no values, and a mesh has several
            array = None
        values = "..." if array is None else np.array2string(array, precision=4, separator=", ", prefix="tensor(")
        notes = [f"shape={shape}"] if "..." in values or 0 in shape else []
        if dtype not in (FLOAT32, INT32):
            notes.append(f"dtype=ttml.{dtype.name.lower()}")
        if self.requires_grad:
            notes.append("requires_grad=True")
        return f"tensor({', '.join([values, *notes])})"

    # The value

    def get_value(self, precision: PreferredPrecision | None = None) -> device.Tensor:
        """The raw tensor: by default as it is stored, and under `hardware` numerics as bfloat16."""
        if precision is None:
            if self.value.spec.dtype is not FLOAT32 or not _under_hardware():
                return self.value
            precision = PreferredPrecision.HALF
        return arrays.in_precision(self.value, precision)

    def set_value(self, value: device.Tensor) -> None:
        """Replace the raw tensor, unseen by the graph. A gradient follows a new dtype, and goes with a new shape."""
        if not isinstance(value, device.Tensor):
            raise TypeError(f"set_value: takes a raw device tensor, not a {type(value).__name__}; see assign()")
        before, spec = self.value, value.spec
        keeps_gradient = spec is before.spec or (spec.shape == self.shape and spec.dtype.is_floating_point)
        if not keeps_gradient and not self.is_leaf:
            raise ValueError(f"set_value: {value} cannot replace an op's result, {before}; detach() it first")
        if self._views or self._aliases or self._view_of:
            if keeps_gradient and spec.dtype is before.spec.dtype:
                views.write("set_value", self, value)
                return
            views.separate(self)
        if self._gradient_of is not None:
            views.follow_as_gradient(self, value)
        self.value = value
        if not keeps_gradient:
            self.raw_grad = None
            self._become_leaf(self.node is not None and spec.dtype.is_floating_point)
        elif spec.dtype is not before.spec.dtype:
            if self.raw_grad is not None:
                self.raw_grad = copies.typecast(self.raw_grad, spec.dtype)
            if self.node is not None:
                self.node.spec = spec

    def assign(self, other: Tensor) -> None:
        """Take `other`'s values, in this tensor's dtype."""
        self.set_value(casts.checked_cast(other.value, self.dtype))

    def update(self, result: Tensor, op: str) -> Self:
        """Finish the in-place op `op`: become `result`, in this tensor's dtype, for every name that holds it."""
        if (value := result.value).spec is not self.value.spec:
            self.check_fits(result, op)
            value = casts.checked_cast(value, self.dtype)
        views.write(op, self, value, thread.recording and result is not self, result.node)
        return self

    def check_fits(self, result: Tensor, op: str) -> None:
        if result.shape != self.shape:
            raise ValueError(f"{op}: a result of shape {result.shape} does not fit in place of shape {self.shape}")
        to_integer = result.dtype.is_floating_point and not self.dtype.is_floating_point
        if to_integer or (self.dtype is BOOL and result.dtype is not BOOL):
            raise TypeError(f"{op}: a {result.dtype.name} result does not fit in place of {self.dtype.name}")

    @property
    def data(self) -> Tensor:
        """The value outside the graph. Changing it in place changes this tensor."""
        return views.detached(self)

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, Tensor):
            raise TypeError(f"data: takes a Tensor, not a {type(other).__name__}; use ttml.tensor(data)")
        if other.value is not self.value and not views.is_alias(self, other):  # as after `x.data -= y`
            views.separate(self)
            self.set_value(other.value)

    # The gradient

    @property
    def requires_grad(self) -> bool:
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required and not self.dtype.is_floating_point:
            raise TypeError(f"requires_grad: a {self.dtype.name} tensor has no gradient; cast it to a float first")
        if bool(required) != self.requires_grad:
            self._become_leaf(required)

    def _become_leaf(self, requires_grad: bool) -> None:
        node, spec = self.node if self.node and self.node.is_leaf else self._leaf_node, self.value.spec
        if requires_grad and (node is None or node.spec is not spec):
            hooks, node = None if node is None else node.hooks, Node(spec)
            node.hooks = hooks
        self.attach(node if requires_grad else None)
        if not requires_grad:
            self._leaf_node = node

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def get_requires_grad(self) -> bool:
        return self.node is not None

    def set_requires_grad(self, requires_grad: bool) -> None:
        """As in tt-train an integer tensor may be asked, though it never gets a gradient."""
        self.requires_grad = requires_grad and self.dtype.is_floating_point

    def retain_grad(self) -> None:
        """Nothing to do: every tensor keeps its gradient."""

    @property
    def grad(self) -> Tensor | None:
        """The gradient, or None. Changing it in place changes this tensor's gradient."""
        if self.raw_grad is None:
            return None
        alias = None if self._grad_alias is None else self._grad_alias()
        if alias is None or alias.value is not self.raw_grad:
            alias = object.__new__(Tensor)  # calling the class would add a third
            alias.value = self.raw_grad
            if made := gradient_nodes.get(weakref.ref(self.raw_grad)) if gradient_nodes else None:
                alias.attach(Identity(made.spec, "grad", [made]))
            alias._gradient_of, self._grad_alias = self, weakref.ref(alias)
            alias._follows = not made and self._is_read_as_in_pytorch()
        return alias

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        self.set_grad_from_tensor(gradient)

    def _is_read_as_in_pytorch(self) -> bool:
        """`ttml.torch` replaces this, to tell whether its programs are asking for `grad`."""
        return False

    def _change_grad(self, value: device.Tensor) -> None:
        """Change the gradient where PyTorch does so in place: a `grad` that one of its programs holds follows."""
        held = None if self._grad_alias is None else self._grad_alias()
        if held is not None and held._follows and held.value is self.raw_grad and self.is_leaf:
            views.write("grad", held, value)
        else:
            self.raw_grad = value

    def is_grad_initialized(self) -> bool:
        return self.raw_grad is not None

    def get_grad(self) -> device.Tensor:
        if self.raw_grad is None:
            raise RuntimeError("get_grad: this tensor has no gradient yet; see is_grad_initialized()")
        return self.raw_grad

    get_grad_rw = get_grad

    def get_grad_tensor(self) -> Tensor | None:
        return self.grad

    def set_grad(self, grad: device.Tensor) -> None:
        self.raw_grad = self._as_gradient("set_grad", grad)
        self._given_grad = weakref.ref(self.raw_grad)

    def set_grad_from_tensor(self, grad_tensor: Tensor | None) -> None:
        held = None if self._grad_alias is None else self._grad_alias()
        if held is not None and getattr(grad_tensor, "_gradient_of", None) is not self:
            for each in views.aliases(held):  # a clone has the same value, so that alone would not end the link
                if each._gradient_of is self:
                    each._gradient_of, each._follows, self._grad_alias = None, False, None
        if grad_tensor is None:
            self.raw_grad = None
        elif isinstance(grad_tensor, Tensor):
            value = self._as_gradient("grad", grad_tensor.value)
            self.set_grad(value if grad_tensor.node is None else with_graph(value, [grad_tensor.node]))
        else:
            raise TypeError(f"grad: takes a Tensor or None, not a {type(grad_tensor).__name__}")

    def add_grad(self, grad: device.Tensor) -> None:
        """Add to the gradient, if one is required. Inside a backward function, it flows on to what made this tensor."""
        if self.node is None:
            return
        grad = self._as_gradient("add_grad", grad)
        if thread.passes:
            thread.passes[-1].send(self.node, grad)
        else:
            self.set_grad(grad if self.raw_grad is None else unrounded.accumulate(self.raw_grad, grad))

    def _as_gradient(self, op: str, grad: device.Tensor) -> device.Tensor:
        self._check_gradient(op, grad)
        return copies.typecast(grad, self.dtype)

    def _check_gradient(self, op: str, grad: device.Tensor) -> None:
        if not isinstance(grad, device.Tensor):
            raise TypeError(f"{op}: takes a raw device tensor, not a {type(grad).__name__}; see get_value()")
        if grad.shape != self.shape:
            raise ValueError(f"{op}: a gradient of shape {grad.shape} does not match shape {self.shape}")

    # The graph

    @property
    def is_leaf(self) -> bool:
        return self.node is None or self.node.is_leaf

    def attach(self, node: Node | None) -> None:
        """Become the tensor whose gradient `node` carries."""
        if self.node is not None:
            self.node.owner = graph.no_owner
        self.node = node
        if node is not None:
            node.owner = weakref.ref(self)

    @staticmethod
    def made_by(value: device.Tensor, node: Node | None) -> Tensor:
        """A new Tensor, whose gradient the new `node` carries."""
        tensor = Tensor(value)
        if node is not None:
            tensor.node, node.owner = node, weakref.ref(tensor)
        return tensor

    def get_node(self) -> Node | None:
        """The node of the op that made this tensor."""
        return None if self.is_leaf else self.node

    def set_node(self, node: Node | None) -> None:
        """Become a result of `node`, which is another tensor's or comes from `AutoContext.add_backward_node`."""
        if not self.is_leaf:
            raise RuntimeError("set_node: this tensor already has a node; call clean_node() first")
        if node is not None:
            self.attach((ManualResult if node.spec is None else Identity)(self.value.spec, "set_node", [node]))

    def clean_node(self) -> None:
        """Forget what made this tensor. It still requires a gradient if it did."""
        if not self.is_leaf:
            self.attach(Node(self.value.spec))

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook(grad)` whenever backward has this tensor's gradient. A Tensor that it returns takes its place."""
        if self.node is None:
            raise RuntimeError("register_hook: this tensor gets no gradient; set requires_grad, outside no_grad")

        def on_gradient(gradient: Any) -> Any:
            recorded = isinstance(gradient, Tensor)
            given = gradient.clone() if recorded else Tensor(gradient)
            with enable_grad() if recorded else no_grad():
                result = check_hooked("a tensor's hook", given, hook(given))
            return result if recorded else result.value

        if self.node.hooks is None:
            self.node.hooks = {}
        return HookHandle(self.node.hooks, on_gradient)

    def backward(
        self,
        *given: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient to that of everything it came from, or only to that of `inputs`.

        It starts from `gradient`, or else from one given to `set_grad`, or else from ones, for any shape. With
        `create_graph` the gradients can be differentiated in their turn, and the graph is retained by default.

        By position it takes tt-train's `retain_graph`, or PyTorch's three arguments in this order.
        """
        if given and isinstance(given[0], int):
            (retain_graph,) = given
        elif given:
            gradient, retain_graph, create_graph = given + (gradient, retain_graph, create_graph)[len(given) :]
        node, held = self.node, self.raw_grad
        if node is None or (node.is_leaf and gradient is None):
            raise RuntimeError(
                "backward: no recorded op made this tensor; set requires_grad on an input, outside no_grad"
            )
        if gradient is not None and not isinstance(gradient, Tensor):
            raise TypeError(f"backward: gradient is a {type(gradient).__name__}; give ttml.tensor(gradient)")
        backward_pass = new_pass(create_graph, inputs)
        if gradient is not None:
            if gradient.value.spec is not self.value.spec:
                self._check_gradient("backward", gradient.value)
        elif held is not None and self._given_grad is not None and self._given_grad() is held:
            gradient = Tensor(held)
            backward_pass.forget(self, node)
        else:
            gradient = Tensor(creation.full_like(self.value, 1))
        backward_pass.start(node, gradient)
        backward_pass.run(create_graph if retain_graph is None else retain_graph)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, deep or pickled, has the value, the gradient and any attached attributes, and is a leaf."""
        left_out = ("value", "node", "_given_grad", "_grad_alias", "_leaf_node", *views.Shared.__annotations__)
        return type(self), (self.value, self.requires_grad), {k: v for k, v in vars(self).items() if k not in left_out}


TensorPtr = Tensor


def create_tensor(value: device.Tensor | None = None, requires_grad: bool = True) -> Tensor:
    """Wrap a raw tensor. Without one, the tensor is empty until `set_value`."""
    tensor = Tensor(value)
    tensor.set_requires_grad(requires_grad)
    return tensor


class NamedParameters(dict[str, Tensor]):
    """Tensors by name."""
