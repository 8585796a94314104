"""The tensors that go into a call and come out of it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd import Tensor, views
from ttml.compiler.guards import PLAIN, TENSOR_FIELDS, as_key
from ttml.device.kernels.steps import Slots, View
from ttml.device.ops import unrounded
from ttml.device.ops.copies import copy_into
from ttml.device.runtime.launch import allocate
from ttml.device.runtime.trace import Recording
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import dense_strides, memory_order
from ttml.modules.module_base import ModuleBase


def _is_record(kind: type) -> bool:
    is_dataclass = hasattr(kind, "__dataclass_fields__")
    return is_dataclass and not hasattr(kind, "__slots__") and not issubclass(kind, dict | ModuleBase)


def _is_sequence(kind: type) -> bool:
    return kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def flatten(value: Any, tensors: list[Tensor], others: list[Any], containers: list[Any]) -> Any:
    """A key for how tuples, lists, dicts and dataclasses nest in `value`. Its parts are added to the three lists."""
    kind = type(value)
    if isinstance(value, Tensor):
        tensors.append(value)
        return kind
    if kind in PLAIN:
        return kind, value
    if kind is list or kind is dict or _is_record(kind):
        containers.append(value)
    if _is_sequence(kind):
        return kind, *[flatten(each, tensors, others, containers) for each in value]
    if kind is dict:
        return kind, *[(as_key(name), flatten(each, tensors, others, containers)) for name, each in value.items()]
    if _is_record(kind):
        others.append(kind)
        return kind, flatten(vars(value), tensors, others, containers)
    others.append(value)
    return as_key(value)


def rebuilt(value: Any, tensors: Iterator[Any]) -> Any:
    """A copy of `value`, nested as for `flatten`, with the next of `tensors` in place of each that it has."""
    kind = type(value)
    if isinstance(value, Tensor):
        return next(tensors)
    if _is_sequence(kind):
        return getattr(kind, "_make", kind)([rebuilt(each, tensors) for each in value])
    if kind is dict:
        return {name: rebuilt(each, tensors) for name, each in value.items()}
    if _is_record(kind):
        vars(record := object.__new__(kind)).update(rebuilt(vars(value), tensors))
        return record
    return value


def describe(tensors: Sequence[Tensor], gradients: bool, raws: list[device.Tensor]) -> list[Any]:
    """All that a capture takes for granted about `tensors`. Their raw tensors are added to `raws`."""
    kinds: list[Any] = []
    for tensor in tensors:
        node = tensor.node
        kinds.append(node and (node.is_leaf, bool(node.hooks)))
        if not TENSOR_FIELDS.issuperset(vars(tensor)):
            kinds.append(frozenset(vars(tensor).keys() - TENSOR_FIELDS))
        for raw in (tensor.value, tensor.raw_grad) if gradients else (tensor.value,):
            if raw is None:
                kinds.append(None)
                continue
            kinds.append(raw.spec)
            raws.append(raw)
            if raw.buffer.unrounded and (wide := unrounded.behind(raw)):
                kinds.append((wide.spec,))
                raws.append(wide)
    return kinds


def marks(tensor: Tensor) -> Any:
    """What a call may not change about a tensor that it is given."""
    node = tensor.node
    return node, node and list(node.hooks or ()), vars(tensor).keys() - TENSOR_FIELDS


def can_write(tensor: Tensor, name: str, tensors: Sequence[Tensor]) -> bool:
    """Whether a change to the `value`, `data` or `raw_grad` of one of a call's `tensors` may wait for a replay's end.

    It may not if another of them must see it at once, or if it may have gone through a `.grad` that is still held.
    """
    if name == "raw_grad":
        return not (tensor._grad_alias and tensor._grad_alias() is not None)
    if name == "data" and (tensor._views or len(tensor._aliases or ()) > 1):  # which would part from it
        return False
    if tensor._view_of or tensor._gradient_of is not None:
        return False
    if not (tensor._views or tensor._aliases):
        return True
    return sum(family(each) == family(tensor) for each in tensors) == 1


def family(tensor: Tensor) -> int:
    """What a tensor has in common with its views and its `detach()`es, and with no other."""
    top = views.base_of(tensor)
    return id(top._aliases or top)


class Stored(NamedTuple):
    """Where a replay leaves a raw tensor, and the unrounded values behind it."""

    view: View
    wide: View | None

    @classmethod
    def note(cls, recording: Recording, raw: device.Tensor) -> "Stored":
        wide = unrounded.behind(raw)
        return cls(recording.view(raw), recording.view(wide) if wide else None)

    def of(self, slots: Slots) -> device.Tensor:
        raw = self.view.of(slots)
        if self.wide and not raw.buffer.unrounded:
            unrounded.keep(raw, self.wide.of(slots))
        return raw

    def slots(self) -> list[int]:
        return [each.slot for each in self if each]


class Given(NamedTuple):
    """The slots that raw tensors fill. Those that shared memory when they were captured must do so again."""

    kinds: list[Any]
    specs: list[Spec]
    slots: list[int]
    shared: list[tuple[int, int, int]]  # two of the tensors, and the bytes from the first to the second

    @classmethod
    def note(cls, recording: Recording, kinds: list[Any], raws: Sequence[device.Tensor]) -> "Given":
        firsts: dict[int, int] = {}
        pairs = [(firsts.setdefault(id(raw.buffer), number), number) for number, raw in enumerate(raws)]
        shared = [(one, other, raws[other].offset - raws[one].offset) for one, other in pairs if one != other]
        return cls(kinds, [raw.spec for raw in raws], list(map(recording.give, raws)), shared)

    def fit(self, kinds: list[Any], raws: Sequence[device.Tensor]) -> bool:
        return kinds == self.kinds and (not self.shared or self._share_alike(raws))

    def _share_alike(self, raws: Sequence[device.Tensor]) -> bool:
        return all(
            raws[one].buffer is raws[other].buffer and raws[other].offset - raws[one].offset == distance
            for one, other, distance in self.shared
        )

    def reordered(self, kinds: list[Any], raws: Sequence[device.Tensor]) -> list[device.Tensor]:
        """`raws` in the captured memory order, which a step departs from if its state was loaded in another."""
        if list(map(_in_any_order, kinds)) != list(map(_in_any_order, self.kinds)) or not self._share_alike(raws):
            raise RuntimeError(
                "compile: an optimizer's step left a tensor with another shape or gradient than in earlier calls; "
                "compile the function again, or call the optimizer outside it"
            )
        pairs = zip(raws, self.specs, strict=True)
        return [raw if raw.spec is spec else copy_into(allocate(spec), raw) for raw, spec in pairs]


def _in_any_order(kind: Any) -> Any:
    is_whole = type(kind) is Spec and kind.strides == dense_strides(kind.shape, memory_order(kind.strides))
    return (kind.shape, kind.dtype, kind.layout) if is_whole else kind
