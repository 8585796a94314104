"""Building a model without its tensors, so that they can be split over a mesh before any chip must hold them."""

from collections.abc import Callable
from typing import Any, TypeVar

from ttml.init import TensorMetadata, is_lazy_init_enabled, lazy_init, mark_as_filters
from ttml.modules.module_base import ModuleBase, checked_module
from ttml.modules.parameter import Holder

__all__ = ["is_lazy_init_enabled", "lazy_init", "materialize_module"]

Module = TypeVar("Module", bound=ModuleBase)


def materialize_module(
    root: Module,
    mesh_device: Any = None,
    layout_plan: Callable[[str, TensorMetadata], Any] | None = None,
    on_device_init: bool = False,
) -> Module:
    """Make the tensors of a module that was built inside `lazy_init`, in the order in which they were asked for.

    `layout_plan(dotted_name, metadata)` may return a mapper to use in place of the metadata's own.
    """
    waiting: dict[Holder, tuple[str, TensorMetadata]] = {}
    for path, module in checked_module("materialize_module", root).named_modules():
        for name, holder in module._tensors.items():
            if isinstance(metadata := holder.peek_tensor(), TensorMetadata):
                waiting.setdefault(holder, (f"{path}.{name}" if path else name, metadata))
    made = {}
    for holder, (name, metadata) in sorted(waiting.items(), key=lambda item: item[1][1].number):
        if metadata.number not in made:  # two holders may share one tensor
            mapper = (layout_plan and layout_plan(name, metadata)) or metadata.mapper
            with lazy_init(False):
                made[metadata.number] = metadata.init_fn(metadata.shape, mapper=mapper)
        holder.materialize(made[metadata.number])
        if metadata.holds_filters:
            mark_as_filters(holder.tensor)
    return root
