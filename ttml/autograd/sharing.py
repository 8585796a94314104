"""Tensors that PyTorch would keep in one memory: views and `detach()`. A change to one is carried to the others.

Values never change under a reader. If only these tensors can read their memory, a write changes it in place. If
not, it goes up through the views to the tensor that they came from, as a new value, and every view that is still
held is then taken again. A view holds its base. Nothing else is held strongly, so
`loss.detach()` keeps no graph alive.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from ttml import device
from ttml.autograd.graph import Identity, Linear, Node
from ttml.device.ops import unrounded
from ttml.device.ops.copies import copy, copy_into, standalone, typecast
from ttml.device.ops.creation import empty, full
from ttml.device.runtime.context import current_device
from ttml.device.runtime.ownership import is_exclusive
from ttml.device.tensor.spec import Spec, make_spec

if TYPE_CHECKING:
    from ttml.autograd.tensor import Tensor

Look = Callable[[device.Tensor], device.Tensor]
"""Takes a view of a raw tensor. Of a dense one it makes no copy."""


class Shared:
    _view_of: tuple[Tensor, Look] | None = None
    _views: set[weakref.ref[Tensor]] | None = None
    _twins: set[weakref.ref[Tensor]] | None = None  # one set for a tensor that is no view and all its `detach()`es
    _strided: Spec | None = None  # what `strided` found


def as_view(view: Tensor, base: object, look: Look) -> Tensor:
    """Note that `view` is `look` of `base`, if that is a Tensor."""
    if isinstance(base, type(view)):
        if (views := base._views) is None:
            views = base._views = set()
        views.add(weakref.ref(view, views.discard))
        view._view_of = base, look
    return view


def _lineage(tensor: Tensor) -> tuple[list[tuple[Tensor, Tensor, Look]], Tensor]:
    """Each view with its base, from `tensor` up, and the tensor at the top."""
    steps = []
    while tensor._view_of is not None:
        steps.append((tensor, *tensor._view_of))
        tensor = tensor._view_of[0]
    return steps, tensor


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that a view was first taken from, or else `tensor` itself."""
    return _lineage(tensor)[1]


def _alive(references: set[weakref.ref[Tensor]] | None) -> list[Tensor]:
    return [tensor for reference in list(references or ()) if (tensor := reference()) is not None]


def detached(tensor: Tensor) -> Tensor:
    """The same view of the same values, outside the graph."""
    steps, top = _lineage(tensor)
    if (twins := top._twins) is None:
        twins = top._twins = set()
        twins.add(weakref.ref(top, twins.discard))
    twin = type(top)(top.value)
    twin._twins, twin._write_back = twins, top._write_back
    twins.add(weakref.ref(twin, twins.discard))
    for view, _, look in reversed(steps):
        twin = as_view(type(view)(view.value), twin, look)
    return twin


def is_twin(one: Tensor, other: Tensor) -> bool:
    """Whether both are the same view of the same values."""
    (steps, top), (other_steps, other_top) = _lineage(one), _lineage(other)
    same_looks = [look for *_, look in steps] == [look for *_, look in other_steps]
    return same_looks and top._twins is not None and top._twins is other_top._twins


def strided(tensor: Tensor) -> Spec:
    """The strides that PyTorch would have, which unlike the host's depend on no engine and no profile."""
    unknown = []
    while tensor._view_of is not None and tensor._strided is None:
        unknown.append((tensor, tensor._view_of[1]))
        tensor = tensor._view_of[0]
    spec = tensor._strided or make_spec(tensor.shape, tensor.dtype)
    for view, look in reversed(unknown):
        spec = view._strided = look(device.Tensor(spec, tensor.value.buffer)).spec
    return spec


def separate(tensor: Tensor) -> None:
    """Share with nothing from now on."""
    for view in _alive(tensor._views):
        view._view_of = view._strided = None
    for references in tensor._twins, tensor._view_of and tensor._view_of[0]._views:
        if references:
            references -= {reference for reference in list(references) if reference() is tensor}
    tensor._view_of = tensor._views = tensor._twins = tensor._strided = None


def can_overwrite(tensor: Tensor) -> bool:
    """Whether nothing can read the memory of `tensor` but the tensors that must see its changes."""
    if not (tensor._view_of or tensor._views or tensor._twins):
        return is_exclusive([tensor.value])
    top = base_of(tensor)
    family = _alive(top._twins) or [top]
    for each in family:
        family += _alive(each._views)
    return is_exclusive([each.value for each in family])


def overwritable_unrounded(tensor: Tensor) -> device.Tensor | None:
    """`widened`, as memory that stays behind a bfloat16 tensor, if both may be written in place."""
    top = base_of(tensor)
    if top.value.spec is not top.value.buffer.spec or not can_overwrite(tensor):
        return None
    if not has_unrounded(top):
        unrounded.keep(top.value, unrounded.widened(top.value))
    return widened(tensor) if is_exclusive([top.value.buffer.unrounded]) else None


def _replaced(whole: device.Tensor, look: Look, part: device.Tensor) -> device.Tensor:
    out = empty(whole.shape, whole.dtype, whole.layout) if part.spec.size == whole.spec.size else copy(whole)
    copy_into(look(out), part, "index_put")
    return out


def has_unrounded(tensor: Tensor) -> bool:
    """Whether updates to `tensor`, or to its base, have left float32 values behind it."""
    return unrounded.behind(base_of(tensor).value) is not None


def widened(tensor: Tensor) -> device.Tensor:
    """A bfloat16 tensor's values in float32, with the lower bits that earlier updates left."""
    steps, top = _lineage(tensor)
    if (wide := unrounded.behind(top.value)) is None:
        return unrounded.widened(tensor.value)
    for *_, look in reversed(steps):
        wide = look(wide)
    return wide


def write_unrounded(op: str, tensor: Tensor, wide: device.Tensor) -> None:
    """`write` the rounding of `wide` outside the graph, and keep `wide` for the next update."""
    steps, top = _lineage(tensor)
    check_writable(op, tensor, False)
    if steps and (kept := overwritable_unrounded(tensor)):
        current_device.on_host(copy_into, kept, wide)
        copy_into(tensor.value, wide, op)
        return
    for _, base, look in steps:
        wide = current_device.on_host(_replaced, current_device.on_host(widened, base), look, wide)
    write(op, top, unrounded.rounded(op, wide))


def _placed(spec: Spec, look: Look, part: device.Tensor) -> device.Tensor:
    return _replaced(full(spec.shape, 0.0, part.dtype, spec.layout), look, part)


def _replacing_node(base: Tensor, look: Look, part: Node | None) -> Node | None:
    spec = base.value.spec

    def cleared(whole: device.Tensor) -> device.Tensor:
        return _replaced(whole, look, full(look(whole).shape, 0.0, whole.dtype))

    maps = (cleared, cleared), (lambda part: _placed(spec, look, part), lambda whole: standalone(look(whole)))
    return Linear(spec, "index_put", [base.node, part], maps) if base.node or part else None


def _looking_node(view: Tensor, base: Tensor, look: Look) -> Node | None:
    spec = base.value.spec
    if view.numel() > spec.size:
        return base.node and Identity(view.value.spec, "broadcast_to", [base.node])
    return base.node and Linear(view.value.spec, "view", [base.node], [(look, lambda grad: _placed(spec, look, grad))])


def check_writable(op: str, tensor: Tensor, recorded: bool) -> None:
    if recorded and tensor.node is not None and tensor.is_leaf:
        raise RuntimeError(f"{op}: this leaf tensor requires a gradient; change it inside `with ttml.no_grad():`")
    for view, base, _ in _lineage(tensor)[0] if tensor._view_of else ():
        if view.numel() > base.numel():
            raise RuntimeError(
                f"{op}: shape {view.shape} is a broadcast of {base.shape}, so its elements cannot differ; "
                "clone() it first"
            )
        if recorded and base.node is not None and base.is_leaf:
            raise RuntimeError(
                f"{op}: this is a view of a leaf tensor that requires a gradient; "
                "change it inside `with ttml.no_grad():`"
            )
        if recorded and base.node is not None and view.node is None:
            raise RuntimeError(f"{op}: this view was taken under no_grad; change it there, or take it again outside")


def write(op: str, tensor: Tensor, value: device.Tensor, recorded: bool = False, node: Node | None = None) -> None:
    """Give `tensor` a value of its own shape and dtype. If the change is `recorded`, `node` made that value."""
    steps, top = _lineage(tensor)
    check_writable(op, tensor, recorded)
    in_place = value is tensor.value and value.buffer is top.value.buffer  # it has been written already
    if steps and not in_place and not has_unrounded(top) and can_overwrite(tensor):
        copy_into(tensor.value, value, "index_put")
        in_place = True
    if in_place and not (recorded and (node or top.node)):
        return
    for _, base, look in steps:
        value = base.value if in_place else _replaced(base.value, look, value)
        node = _replacing_node(base, look, node) if recorded else None
    if not steps:
        node = node and Identity(value.spec, op, [node])
    for twin in _alive(top._twins) or [top]:
        if twin._write_back is not None:
            twin._write_back(twin.value, value)
        _spread(twin, value, recorded and twin is top, node)


def _spread(top: Tensor, value: device.Tensor, recorded: bool, node: Node | None) -> None:
    top.value = value
    pending = [(top, recorded, node)]
    while pending:
        base, recorded, node = pending.pop()
        was_tracked = base.node is not None
        if recorded:
            base.attach(node)
            base.raw_grad = None
        for view in _alive(base._views):
            assert view._view_of is not None
            look = view._view_of[1]
            view.value = typecast(look(base.value), view.dtype)
            # A leaf stays one, and a view that was taken under no_grad stays outside the graph.
            follows = recorded and (not was_tracked if view.node is None else not view.is_leaf)
            pending.append((view, follows, _looking_node(view, base, look) if follows else None))
