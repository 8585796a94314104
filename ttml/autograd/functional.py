"""Gradients as values, and the derivatives of whole functions, with the arguments of `torch.autograd`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.backward import BackwardPass, GradPass, RecordedPass, new_pass
from ttml.autograd.context import enable_grad
from ttml.autograd.graph import Identity, Node
from ttml.autograd.recording import record, record_rearrangement
from ttml.autograd.tensor import Tensor
from ttml.device.ops import concat, creation

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | Sequence[Tensor]


def _listed(op: str, what: str, given: Any, optional: bool = False) -> list[Any]:
    tensors = list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor | np.ndarray) else [given]
    for each in tensors:
        if not isinstance(each, Tensor) and not (optional and each is None):
            raise TypeError(f"{op}: {what} must be Tensors, not a {type(each).__name__}")
    if not tensors:
        raise ValueError(f"{op}: there are no {what}")
    return tensors


def _zeros(like: Tensor) -> Tensor:
    return Tensor(creation.zeros_like(like.value))


def _start(op: str, backward_pass: BackwardPass, outputs: Any, grad_outputs: Any) -> None:
    results = _listed(op, "outputs", outputs)
    starts = [None] * len(results) if grad_outputs is None else _listed(op, "grad_outputs", grad_outputs, True)
    if len(starts) != len(results):
        raise ValueError(f"{op}: there are {len(results)} outputs and {len(starts)} grad_outputs; give one for each")
    for node, result, start in zip(_nodes(op, "output", results), results, starts, strict=True):
        if start is None and result.numel() != 1:
            raise RuntimeError(f"{op}: an output of shape {result.shape} needs grad_outputs; or take its sum() first")
        if start is not None and start.shape != result.shape:
            raise ValueError(f"{op}: grad_outputs of shape {start.shape} do not match shape {result.shape}")
        backward_pass.start(node, Tensor(creation.ones_like(result.value)) if start is None else start)


def _nodes(op: str, what: str, tensors: Sequence[Any]) -> list[Node]:
    nodes = [each.node for each in tensors]
    if None in nodes:
        raise RuntimeError(
            f"{op}: {what} {nodes.index(None)} does not require a gradient; set requires_grad on the inputs before the "
            "forward pass, outside no_grad, and pass create_graph=True to differentiate a gradient"
        )
    return nodes


def backward(
    tensors: Tensors,
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """One backward pass from several tensors. With `inputs`, only those get a gradient."""
    _start("backward", backward_pass := new_pass(create_graph, inputs), tensors, grad_tensors)
    backward_pass.run(create_graph if retain_graph is None else retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No tensor's `grad` changes.

    `grad_outputs` weigh the outputs, and may be left out for those of one element. With `create_graph` the results can
    be differentiated in their turn, and the graph is retained by default. An input that no output depends on is an
    error, or gives None with `allow_unused`, or zeros with `materialize_grads`.
    """
    sources = _listed("grad", "inputs", inputs)
    backward_pass = (RecordedPass if create_graph else GradPass)(set(_nodes("grad", "input", sources)))
    _start("grad", backward_pass, outputs, grad_outputs)
    backward_pass.run(create_graph if retain_graph is None else retain_graph)
    gradients: list[Tensor | None] = []
    for number, source in enumerate(sources):
        if (found := backward_pass.found.get(source.node)) is None:
            if not (allow_unused or materialize_grads):
                raise RuntimeError(f"grad: no output depends on input {number}; pass allow_unused=True to get None")
            gradients.append(_zeros(source) if materialize_grads else None)
        else:
            gradients.append(_own(found, True) if create_graph else Tensor(found))
    return tuple(gradients)


def _own(tensor: Tensor, tracked: bool) -> Tensor:
    """A Tensor that nothing else holds, so that changing it in place changes no other."""
    return record(Identity, "clone", tensor.value, [tensor.node] if tracked and tensor.node else None)


def _stacked(rows: Sequence[Tensor]) -> Tensor:
    maps = lambda parts: [concat.stack(parts, 0)], lambda whole: concat.unstack(whole[0], 0)
    return record_rearrangement("stack", [concat.stack([row.value for row in rows], 0)], rows, *maps)[0]


def _like(model: Any, tensors: Sequence[Any]) -> Any:
    """One tensor, or a tuple, as `model` is."""
    return tensors[0] if isinstance(model, Tensor) else tuple(tensors)


class _Call:
    """`func` on inputs of its own, which require a gradient. They lead to the caller's only under `create_graph`."""

    def __init__(self, op: str, func: Callable[..., Any], inputs: Tensors, create_graph: bool, strict: bool) -> None:
        self.op, self.create_graph, self.strict = op, create_graph, strict
        self.inputs = [_own(each, create_graph).requires_grad_() for each in _listed(op, "inputs", inputs)]
        self.returned = func(*self.inputs)
        self.outputs = _listed(op, "the function's results", self.returned)

    def results(self) -> Any:
        return _like(self.returned, [_own(each, self.create_graph) for each in self.outputs])

    def vectors(self, v: Tensors | None, like: Sequence[Tensor]) -> list[Tensor]:
        if v is None and (len(like) != 1 or like[0].numel() != 1):
            raise ValueError(f"{self.op}: v may be left out only in place of one element")
        vectors = [Tensor(creation.ones_like(like[0].value))] if v is None else _listed(self.op, "v", v)
        if (given := [each.shape for each in vectors]) != (needed := [each.shape for each in like]):
            raise ValueError(f"{self.op}: v has shapes {given}, where {needed} are needed")
        return vectors

    def pull_back(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], vectors: Sequence[Tensor], again: bool = False
    ) -> list[Tensor]:
        """`grad`, with zeros for whatever is independent. `again` says that the result will be differentiated."""
        pairs = [pair for pair in zip(outputs, vectors, strict=True) if pair[0].requires_grad]
        gradients: Sequence[Tensor | None] = [None] * len(inputs)
        if pairs:
            used, weights = zip(*pairs, strict=True)
            gradients = grad(used, inputs, weights, True, again or self.create_graph, allow_unused=True)
        if self.strict and (len(pairs) < len(outputs) or any(each is None for each in gradients)):
            raise RuntimeError(f"{self.op}: a result is independent of an input; pass strict=False to get zeros")
        return [_zeros(source) if each is None else each for source, each in zip(inputs, gradients, strict=True)]

    def push_forward(self, outputs: Sequence[Tensor], vectors: Sequence[Tensor]) -> list[Tensor]:
        """The pull-back is linear in its weights, and its gradient with respect to them is the push-forward."""
        weights = [_zeros(each).requires_grad_() for each in outputs]
        return self.pull_back(self.pull_back(outputs, self.inputs, weights, again=True), weights, vectors)

    def gradient(self) -> list[Tensor]:
        if not isinstance(self.returned, Tensor) or self.returned.numel() != 1:
            raise ValueError(f"{self.op}: the function must return one Tensor of one element; take a sum() or mean()")
        return self.pull_back(self.outputs, self.inputs, self.vectors(None, self.outputs), again=True)

    def jacobian(self, output: Tensor) -> list[Tensor]:
        """For each input, the derivative of every element of `output`."""
        rows = []
        for place in range(output.numel()):
            one_hot = np.zeros(output.shape, np.float32)
            one_hot.flat[place] = 1
            rows.append(self.pull_back([output], self.inputs, [Tensor(device.from_numpy(one_hot, output.dtype))]))
        blocks = []
        for number, source in enumerate(self.inputs):
            shape = (*output.shape, *source.shape)
            column = [row[number] for row in rows]
            blocks.append(_stacked(column).reshape(shape) if rows else source.new_zeros(shape))
        return blocks


@enable_grad()
def vjp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    return call.results(), _like(inputs, call.pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs)))


@enable_grad()
def jvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. It takes two backward passes."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    return call.results(), _like(call.returned, call.push_forward(call.outputs, call.vectors(v, call.inputs)))


@enable_grad()
def jacobian(func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False) -> Any:
    """The derivative of each result of `func` by each input, in shape [*result, *input]. It takes a pass an element."""
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return _like(call.returned, [_like(inputs, call.jacobian(each)) for each in call.outputs])


@enable_grad()
def hessian(func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False) -> Any:
    """The second derivatives of a function with one value, for each pair of inputs."""
    call = _Call("hessian", func, inputs, create_graph, strict)
    return _like(inputs, [_like(inputs, call.jacobian(each)) for each in call.gradient()])


@enable_grad()
def hvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, which has one value, and its Hessian times `v`."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    # A Hessian is symmetric, so the product from the left serves, and takes one pass less.
    return call.results(), _like(inputs, call.pull_back(call.gradient(), call.inputs, call.vectors(v, call.inputs)))


vhp = hvp
