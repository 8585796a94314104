"""Tensors that PyTorch would keep in one memory: views and `detach()`. A change to one is carried to the others.

Values never change under a reader. If only these tensors can read their memory, a write changes it in place. If
not, it goes up through the views to the tensor that they came from, as a new value, and every view that is still
held is then taken again. A view holds its base. Nothing else is held strongly, so
`loss.detach()` keeps no graph alive.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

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

ViewFunction = Callable[[device.Tensor], device.Tensor]
"""Maps the base tensor to a view, without copying when the base is contiguous."""


_FEW = 16


class Mirror(Protocol):
    """On a tensor whose values live in a NumPy array. Setting its `value` writes there, for all its sharers."""

    def add_alias(self, alias: Tensor) -> None: ...
    def add_view(self, view: Tensor, view_fn: ViewFunction) -> None: ...
    def remove(self, tensor: Tensor) -> None: ...


class Shared:
    _view_of: tuple[Tensor, ViewFunction] | None = None
    _views: set[weakref.ref[Tensor]] | None = None
    _aliases: set[weakref.ref[Tensor]] | None = None  # one set for a tensor that is no view and all its `detach()`es
    _strided: Spec | None = None  # what `strided` found
    _pieces: set[weakref.ref[Tensor]] | None = None  # those of `_views` that one cut made, so that none overlap
    _gradient_of: Tensor | None = None  # on `x.grad`
    _follows = False  # whether that `x.grad` takes what is later added to the gradient, as in PyTorch
    _kept: dict[int, Tensor] | None = None  # by id of their owners, gradients that must live while this tensor does
    _mirror: Mirror | None = None


def as_view(view: Tensor, base: object, view_fn: ViewFunction) -> Tensor:
    """Note that `view` is `view_fn` of `base`, if that is a Tensor."""
    if isinstance(base, type(view)):
        if (views := base._views) is None:
            views = base._views = set()
        views.add(weakref.ref(view, views.discard))
        view._view_of = base, view_fn
        if base._mirror:
            base._mirror.add_view(view, view_fn)
    return view


def as_pieces(pieces: Sequence[Tensor], base: Any, view_fns: Iterable[ViewFunction]) -> tuple[Tensor, ...]:
    """`as_view` for views that do not overlap, so that a write through one need not visit the others."""
    if not isinstance(base, Shared):
        return tuple(pieces)
    if (views := base._views) is None:
        views = base._views = set()
    forget, mirror = views.discard, base._mirror
    for piece, view_fn in zip(pieces, view_fns):  # noqa: B905 (it is slow)
        views.add(weakref.ref(piece, forget))
        piece._view_of = base, view_fn  # type: ignore[assignment]
        if mirror:
            mirror.add_view(piece, view_fn)
    if len(pieces) > _FEW:
        references: set[weakref.ref[Tensor]] = set()
        base._pieces = references
        references.update(weakref.ref(piece, references.discard) for piece in pieces if piece.numel())
    return tuple(pieces)


def is_alone(tensor: Tensor) -> bool:
    """Whether a change to `tensor` concerns no other tensor, nor an array."""
    return not (tensor._view_of or tensor._views or tensor._aliases or tensor._mirror) and tensor._gradient_of is None


def _lineage(tensor: Tensor) -> tuple[list[tuple[Tensor, Tensor, ViewFunction]], Tensor]:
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
    if not references:
        return []
    return [tensor for tensor in map(operator.call, tuple(references)) if tensor is not None]


def aliases(top: Tensor) -> list[Tensor]:
    """A tensor and its `detach()`es."""
    return _alive(top._aliases) or [top]


def family(top: Tensor) -> list[Tensor]:
    """A tensor that is no view, its `detach()`es, and all their views, each after its base."""
    found = aliases(top)
    for each in found:
        found += _alive(each._views)
    return found


def _last_copy(tensor: Tensor) -> device.Tensor:
    """A tensor's value, without a look at its array if it has one."""
    return vars(tensor)["value"] if tensor._mirror else tensor.value


def detached(tensor: Tensor) -> Tensor:
    """The same view of the same values, outside the graph."""
    if tensor._view_of:
        steps, top = _lineage(tensor)
        alias = detached(top)
        for view, _, view_fn in reversed(steps):
            alias = as_view(type(view)(_last_copy(view)), alias, view_fn)
        return alias
    if (group := tensor._aliases) is None:
        group = tensor._aliases = set()
        group.add(weakref.ref(tensor, group.discard))
    alias = type(tensor)(_last_copy(tensor))
    alias._aliases, alias._gradient_of = group, tensor._gradient_of
    group.add(weakref.ref(alias, group.discard))
    if tensor._follows:
        alias._kept = {id(tensor._gradient_of): tensor}
    elif tensor._kept:
        alias._kept = tensor._kept
    if tensor._mirror:
        tensor._mirror.add_alias(alias)
    return alias


def is_alias(one: Tensor, other: Tensor) -> bool:
    """Whether both are the same view of the same values."""
    (steps, top), (other_steps, other_top) = _lineage(one), _lineage(other)
    same_views = [view_fn for *_, view_fn in steps] == [view_fn for *_, view_fn in other_steps]
    return same_views and top._aliases is not None and top._aliases is other_top._aliases


def strided(tensor: Tensor) -> Spec:
    """The strides that PyTorch would have, which unlike the host's depend on no engine and no profile."""
    unknown = []
    while tensor._view_of is not None and tensor._strided is None:
        unknown.append((tensor, tensor._view_of[1]))
        tensor = tensor._view_of[0]
    spec = tensor._strided or make_spec(tensor.shape, tensor.dtype)
    for view, view_fn in reversed(unknown):
        spec = view._strided = view_fn(device.Tensor(spec, tensor.value.buffer)).spec
    return spec


def hand_over(tensor: Tensor) -> Tensor:
    """A new tensor that shares what `tensor` does, and is from now on the base of its views."""
    heir = as_view(type(tensor)(_last_copy(tensor)), *tensor._view_of) if tensor._view_of else detached(tensor)
    heir.node, heir._views, heir._pieces, tensor._views = tensor.node, tensor._views, tensor._pieces, None
    for view in _alive(heir._views):
        view._view_of = view._view_of and (heir, view._view_of[1])
    return heir


def separate(tensor: Tensor) -> None:
    """Share with nothing from now on. Its views and `detach()`es go on sharing with one another."""
    if tensor._views:
        hand_over(tensor)
    if tensor._mirror:
        tensor._mirror.remove(tensor)
    for references in tensor._aliases, tensor._view_of and tensor._view_of[0]._views:
        if references:
            references -= {reference for reference in list(references) if reference() is tensor}
    if tensor._view_of:
        tensor._view_of[0]._pieces = None
    tensor._view_of = tensor._views = tensor._aliases = tensor._strided = tensor._pieces = None


def can_overwrite(tensor: Tensor) -> bool:
    """Whether nothing can read the memory of `tensor` but the tensors that must see its changes."""
    if is_alone(tensor):
        return is_exclusive([tensor.value])
    if tensor._mirror:
        return False
    steps, top = _lineage(tensor)
    if not top.value.buffer.owner:  # or else each piece has a buffer of its own
        for piece, base, _ in steps:
            if base._pieces and len(base._pieces) == len(base._views or ()):
                values = _values_sharing(top, base, piece)
                if piece.value.buffer is top.value.buffer and is_exclusive(values, len(base._pieces) - 1):
                    return True
                del values  # which would count as readers
    return is_exclusive(_values_sharing(top))


def _values_sharing(top: Tensor, cut: Tensor | None = None, piece: Tensor | None = None) -> list[device.Tensor]:
    """The value of each tensor that follows `top`. Of the views of `cut`, only `piece` is visited."""
    sharing, values = aliases(top) if top._aliases else [top], []
    for each in sharing:
        values.append(each.value)
        if each._gradient_of is not None and _is_gradient(each, each._gradient_of):
            values.append(each.value)
        if each._views:
            sharing += [piece] if piece is not None and each is cut else _alive(each._views)
    return values


def _is_gradient(tensor: Tensor, owner: Tensor) -> bool:
    is_named = owner._grad_alias is not None and owner._grad_alias() is tensor  # its `detach()`es must not count again
    return is_named and owner.is_leaf and owner.raw_grad is tensor.value and tensor.node is None


def overwritable_unrounded(tensor: Tensor) -> device.Tensor | None:
    """`widened`, as memory that stays behind a bfloat16 tensor, if both may be written in place."""
    top = base_of(tensor)
    if top.value.spec is not top.value.buffer.spec or not can_overwrite(tensor):
        return None
    if not has_unrounded(top):
        unrounded.keep(top.value, unrounded.widened(top.value))
    return widened(tensor) if is_exclusive([top.value.buffer.unrounded]) else None


def _replaced(whole: device.Tensor, view_fn: ViewFunction, part: device.Tensor) -> device.Tensor:
    out = empty(whole.shape, whole.dtype, whole.layout) if part.spec.size == whole.spec.size else copy(whole)
    copy_into(view_fn(out), part, "index_put")
    return out


def has_unrounded(tensor: Tensor) -> bool:
    """Whether updates to `tensor`, or to its base, have left float32 values behind it."""
    return unrounded.behind(base_of(tensor).value) is not None


def widened(tensor: Tensor) -> device.Tensor:
    """A bfloat16 tensor's values in float32, with the lower bits that earlier updates left."""
    steps, top = _lineage(tensor)
    if (wide := unrounded.behind(top.value)) is None:
        return unrounded.widened(tensor.value)
    for *_, view_fn in reversed(steps):
        wide = view_fn(wide)
    return wide


def write_unrounded(op: str, tensor: Tensor, wide: device.Tensor) -> None:
    """`write` the rounding of `wide` outside the graph, and keep `wide` for the next update."""
    steps, top = _lineage(tensor)
    check_writable(op, tensor, False)
    if steps and (kept := overwritable_unrounded(tensor)):
        current_device.on_host(copy_into, kept, wide)
        copy_into(tensor.value, wide, op)
        return
    for _, base, view_fn in steps:
        wide = current_device.on_host(_replaced, current_device.on_host(widened, base), view_fn, wide)
    write(op, top, unrounded.rounded(op, wide))


def _placed(spec: Spec, view_fn: ViewFunction, part: device.Tensor) -> device.Tensor:
    return _replaced(full(spec.shape, 0.0, part.dtype, spec.layout), view_fn, part)


def _replacing_node(base: Tensor, view_fn: ViewFunction, part: Node | None) -> Node | None:
    spec = base.value.spec

    def cleared(whole: device.Tensor) -> device.Tensor:
        return _replaced(whole, view_fn, full(view_fn(whole).shape, 0.0, whole.dtype))

    maps = (cleared, cleared), (lambda part: _placed(spec, view_fn, part), lambda whole: standalone(view_fn(whole)))
    return Linear(spec, "index_put", [base.node, part], maps) if base.node or part else None


def _view_node(view: Tensor, base: Tensor, view_fn: ViewFunction) -> Node | None:
    spec = base.value.spec
    if view.numel() > spec.size:
        return base.node and Identity(view.value.spec, "broadcast_to", [base.node])
    return base.node and Linear(
        view.value.spec, "view", [base.node], [(view_fn, lambda grad: _placed(spec, view_fn, grad))]
    )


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
    keeps_graph = not recorded or node is tensor.node is None
    if keeps_graph and not (tensor._view_of or tensor._mirror) and value is not tensor.value:
        show(tensor, value)  # which is all that the rest would do
        return
    check_writable(op, tensor, recorded)
    steps, top = _lineage(tensor)
    if tensor._mirror and not current_device.dry:
        tensor.value, in_place = value, True
    else:
        in_place = value is tensor.value and value.buffer is top.value.buffer  # it has been written already
    if steps and not in_place and not has_unrounded(top) and can_overwrite(tensor):
        copy_into(tensor.value, value, "index_put")
        in_place = True
    if in_place and not (recorded and (node or top.node)):
        return
    for _, base, view_fn in steps:
        value = base.value if in_place else _replaced(base.value, view_fn, value)
        node = _replacing_node(base, view_fn, node) if recorded else None
    if not steps:
        node = node and Identity(value.spec, op, [node])
    for alias in aliases(top):
        follow_as_gradient(alias, value)
        _propagate(alias, value, recorded and alias is top, node)
    if node and (owner := top._gradient_of) is not None and owner.raw_grad is value:  # the gradient keeps its graph
        owner.grad = top
        top.value = owner.get_grad()


def show(top: Tensor, value: device.Tensor) -> None:
    """Give `value` to a tensor that is no view and to its `detach()`es, and take their views again."""
    for alias in map(operator.call, tuple(top._aliases)) if top._aliases else (top,):
        if alias is None:  # it has just gone
            continue
        if alias._gradient_of is not None:
            follow_as_gradient(alias, value)
        if alias._views:
            _propagate(alias, value, False, None)
        else:
            alias.value = value


def follow_as_gradient(tensor: Tensor, value: device.Tensor) -> None:
    """If `tensor` is still the gradient of another, that one takes its new `value`."""
    if (owner := tensor._gradient_of) is not None and owner.raw_grad is tensor.value:
        owner.set_grad(value)


def _propagate(top: Tensor, value: device.Tensor, recorded: bool, node: Node | None) -> None:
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
            view_fn = view._view_of[1]
            value = typecast(view_fn(base.value), view.dtype)
            follow_as_gradient(view, value)
            view.value = value
            # A leaf stays one, and a view that was taken under no_grad stays outside the graph.
            follows = recorded and (not was_tracked if view.node is None else not view.is_leaf)
            pending.append((view, follows, _view_node(view, base, view_fn) if follows else None))
