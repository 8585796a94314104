"""Finds out whether storage may be written in place, from Python's own reference counts."""

import operator
import sys
from typing import Any

from ttml.device.runtime.context import current_device
from ttml.device.settings import planner, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec


def _references(objects: list[Any]) -> int:
    return sum(map(sys.getrefcount, objects))


_OWN_REFERENCES = _references([object()])  # those of the list and of the counting, which vary with Python's version


_buffer, _block = operator.attrgetter("buffer"), operator.attrgetter("block")


@planner
def _is_plain(spec: Spec) -> bool:
    """Whether it is dense, and stored as a new tensor would be."""
    return spec is make_spec(spec.shape, spec.dtype, spec.layout, spec.place)


def is_exclusive(held: list[Tensor], elsewhere: int = 0) -> bool:
    """Whether a buffer can be read only through `held`: a dense tensor, and then any views of it.

    Each entry stands for one attribute that holds the tensor. Any other reference, be it a saved activation, a clone
    or a local variable of the caller, makes the answer False. The list is used up. `elsewhere` counts further
    views of the buffer, which lie apart from what will be written.
    """
    spec = held[0].spec
    if current_device.chips or not _is_plain(spec):
        return False
    holders, buffers = len(held), [held[0].buffer]
    if spec is not buffers[0].spec and buffers[0].unrounded:  # the caller could not keep that in step
        return False
    if holders > 1:
        held[:] = dict.fromkeys(held)
        buffers = list(set(map(_buffer, held)))
        if len(buffers) > 1 and len(set(map(_block, buffers))) > 1:
            return False
    if buffers[0].owner and _references([buffers[0].owner]) != len(buffers) + _OWN_REFERENCES:  # it has other aliases
        return False
    return (
        _references(held) == holders + len(held) * _OWN_REFERENCES
        and _references(buffers) == len(held) + elsewhere + len(buffers) * _OWN_REFERENCES
    )


def holds_alone(holder: Any) -> bool:
    """`is_exclusive([holder.value])` for the usual case, in a third of the time. It may err toward False."""
    if special or not _is_plain(holder.value.spec):
        return False
    # Each count has one holder, and the argument: that an attribute is counted does not vary with Python's version.
    counts = sys.getrefcount(holder.value) + sys.getrefcount(holder.value.buffer)
    return counts == 4 and not (holder.value.buffer.owner or holder.value.buffer.unrounded)


def not_exclusive(lists: list[list[Tensor]]) -> set[int]:
    """The places at which any of `lists` has a tensor that may not be overwritten. Each stands for one attribute.

    This is `is_exclusive` for many tensors of one dtype. It also refuses one that is uploaded, or has unrounded values.
    """
    places: set[int] = set()
    for tensors in lists:
        buffers = [each.buffer for each in tensors]
        least = 2 * len(tensors) * (1 + _OWN_REFERENCES)
        if _references(tensors) + _references(buffers) != least:
            counts = map(operator.add, map(sys.getrefcount, tensors), map(sys.getrefcount, buffers))
            places.update([place for place, count in enumerate(counts) if count * len(tensors) != least])
        places.update([place for place, each in enumerate(buffers) if each.owner or each.uploaded or each.unrounded])
    return places
