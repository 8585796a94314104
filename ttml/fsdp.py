"""Fully sharded data parallelism: each chip keeps a part of every weight, and has the whole only while it is used."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from ttml import device
from ttml.autograd import AutoContext, Tensor
from ttml.autograd.graph import Node, Op, Parents, thread
from ttml.core.distributed import mesh
from ttml.device.mesh import Shard, Sharding
from ttml.device.ops import collectives
from ttml.init import TensorMetadata
from ttml.modules.module_base import ModuleBase, checked_module
from ttml.modules.parameter import Holder, Parameter

__all__ = ["fsdp_axis_of", "fully_shard", "is_fsdp_managed", "replicated_parameters", "unmatched_replicate_patterns"]

Module = TypeVar("Module", bound=ModuleBase)


def fully_shard(
    module: Module,
    shard_dim: int | Literal["auto"] = "auto",
    mesh_axis: str = "fsdp",
    reshard_after_forward: bool = True,
    replicate: Sequence[str] = (),
) -> Module:
    """Split `module`'s parameters along `mesh_axis`, in place. Call it on each block, and then on the whole model.

    The parameters are gathered around the module's forward and backward passes, and each chip is left with its part of
    the mean gradient. Those with a dotted name in which a regular expression of `replicate` is found stay whole.
    Without `reshard_after_forward` the gathered weights are kept for the backward pass, to save time.
    """
    name, axis = checked_module("fully_shard", module).get_name(), mesh().axis_index(mesh_axis)
    if _is_wrapped(module):
        raise RuntimeError(f"fully_shard: this {name} is sharded already")
    if not hasattr(module, "forward"):
        raise TypeError(f"fully_shard: {name} has no forward(); derive it from AbstractModuleBase")
    patterns = [_pattern(each) for each in ([replicate] if isinstance(replicate, str) else replicate)]
    if mesh().shape[axis] == 1:
        warnings.warn(f"fully_shard: mesh axis {mesh_axis!r} has one chip, so nothing is sharded", stacklevel=2)
        return module
    own = list(_own_parameters(module))
    for path, holder in own:
        if matched := [each.pattern for each in patterns if each.search(path)]:
            holder._replicated_by = matched
    kept = {id(holder.peek_tensor()) for _, holder in _replicated(module)}  # a tied weight, under all its names
    for path, holder in own:
        if id(holder.peek_tensor()) not in kept and (why := _shard(holder, shard_dim, axis)):
            warnings.warn(f"fully_shard: {name}.{path} stays whole: {why}", stacklevel=2)
    forward = _ShardedForward(module, module.forward, axis, reshard_after_forward)
    vars(module).update(forward=forward, unshard=forward.unshard, reshard=forward.reshard)
    return module


def replicated_parameters(module: ModuleBase) -> dict[str, list[str]]:
    """The dotted name of each parameter that `replicate` left whole, with the patterns that it matched."""
    return {name: holder._replicated_by for name, holder in _replicated(module)}


def unmatched_replicate_patterns(module: ModuleBase, patterns: Sequence[str]) -> list[str]:
    """Those that left nothing whole, which may be misspelt. None count as such until something is sharded."""
    used = set().union(*replicated_parameters(module).values())
    return [each for each in patterns if each not in used] if any(map(_is_wrapped, module.modules())) else []


def is_fsdp_managed(tensor: Tensor) -> bool:
    return fsdp_axis_of(tensor) is not None


def fsdp_axis_of(tensor: Tensor) -> int | None:
    """The number of the mesh axis along which `fully_shard` split this parameter."""
    return vars(tensor.tensor).get("_fsdp_axis")


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise ValueError(f"fully_shard: {text!r} in replicate is no regular expression: {error}") from None
    if pattern.search(""):
        raise ValueError(f"fully_shard: {text!r} in replicate is found in every name, so nothing would be sharded")
    return pattern


def _replicated(module: ModuleBase) -> Iterator[tuple[str, Holder]]:
    for path, part in module.named_modules():
        for name, holder in part._tensors.items():
            if hasattr(holder, "_replicated_by"):
                yield f"{path}.{name}".lstrip("."), holder


def _is_wrapped(module: ModuleBase) -> bool:
    return isinstance(vars(module).get("forward"), _ShardedForward)


def _own_parameters(module: ModuleBase, prefix: str = "") -> Iterator[tuple[str, Holder]]:
    """Those that no sharded module further down looks after."""
    yield from ((prefix + name, each) for name, each in module._tensors.items() if isinstance(each, Parameter))
    for name, child in module.named_children():
        if not _is_wrapped(child):
            yield from _own_parameters(child, f"{prefix}{name}.")


def _shard(holder: Holder, shard_dim: int | Literal["auto"], axis: int) -> str | None:
    """Split a parameter, or have a lazy one made in parts. Returns the reason if it cannot be."""
    held, chips = holder.peek_tensor(), mesh().shape[axis]
    if isinstance(held, TensorMetadata):
        now = held.mapper or Sharding.differing(mesh())
        shape = now.shard_shape(held.shape)
    else:
        now, shape = Sharding.from_tensor(held), held.shape
    if now.placements[axis]:  # it is tied to one that was split before
        return None
    taken = {each.dim % len(shape) for each in now.placements if each and each.dim is not None}
    dims = range(len(shape))
    wanted = dims[-2:] if shard_dim == "auto" else [each for each in dims if shard_dim in (each, each - len(shape))]
    dim = next((each for each in wanted if each not in taken and shape[each] > 1), None)
    if dim is None:
        return f"shape {tuple(shape)} has no dim left to split with shard_dim={shard_dim!r}"
    if shape[dim] % chips:
        return f"size {shape[dim]} in dim {dim} does not divide over {chips} chips"

    def marked(tensor: Tensor) -> Tensor:
        vars(tensor).update(_fsdp_axis=axis, _fsdp_shard_dim=dim)
        return tensor

    if isinstance(held, TensorMetadata):
        holder.metadata = replace(
            held, mapper=now.placed(axis, Shard(dim)), init_fn=lambda *a, **k: marked(held.init_fn(*a, **k))
        )
    else:
        marked(held).set_value(collectives.scatter(held.value, dim, axis))
    return None


class _Step(Op):
    """Calls `saved` on its gradient."""

    __slots__ = ()
    has_hidden_inputs = True  # so that no backward pass skips it, and leaves the weights whole

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        gradients: Sequence[Any] = self.saved(grad)
        return gradients

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        raise RuntimeError("fully_shard has no second derivative, as it frees the weights; leave this module unsharded")


class _Gather(_Step):
    """The node of a gathered weight. Its rule leaves each chip with its part of the mean gradient."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        dim, axis = self.saved
        if dim is None:
            return [collectives.all_reduce(grad, axis, "mean")]
        return [collectives.reduce_scatter(grad, dim, axis, "mean")]

    def release(self) -> None:
        """It stays, since each recomputed block inside the module visits it in a pass of its own."""


class _Gathered:
    """A parameter's whole value, for one call of its module. Ops see it as the parameter while it is swapped in."""

    before: tuple[device.Tensor, Node | None]

    def __init__(self, tensor: Tensor, axis: int) -> None:
        self.tensor, self.axis = tensor, vars(tensor).get("_fsdp_axis", axis)
        self.dim: int | None = vars(tensor).get("_fsdp_shard_dim")  # None for one that stayed whole
        self.part, self.whole = tensor.value, self._gather(tensor.value)
        self.node = tensor.node and _Gather(self.whole.spec, "fully_shard", [tensor.node], (self.dim, self.axis))

    def _gather(self, part: device.Tensor) -> device.Tensor:
        return part if self.dim is None else collectives.all_gather(part, self.dim, self.axis)

    def swap_in(self) -> None:
        tensor = self.tensor
        if "_fsdp_gathered" not in vars(tensor):
            vars(tensor)["_fsdp_gathered"], self.before = self, (tensor.value, tensor.node)
            tensor.value, tensor.node = self.whole, self.node

    def swap_out(self) -> None:
        """Put the part back, or a part of whatever was written to the whole meanwhile."""
        tensor = self.tensor
        if vars(tensor).get("_fsdp_gathered") is self:
            del vars(tensor)["_fsdp_gathered"]
            written, (tensor.value, tensor.node) = tensor.value, self.before
            if written is not self.whole:
                tensor.set_value(written if self.dim is None else collectives.scatter(written, self.dim, self.axis))

    def free(self) -> None:
        """Give the whole's room on the card back, though ops have saved it for their gradients."""
        if self.whole is not self.part:
            self.whole.deallocate()

    def gather_again(self) -> None:
        self.whole = self._gather(self.part)


class _ShardedForward:
    """Stands in for a sharded module's `forward`."""

    def __init__(self, module: ModuleBase, forward: Callable[..., Any], axis: int, reshards: bool) -> None:
        self.module, self.forward, self.axis, self.reshards = module, forward, axis, reshards
        self.held: list[_Gathered] = []  # by `unshard`, or by a backward pass that is under way

    def _tensors(self) -> list[Tensor]:
        """Less those that an enclosing module has gathered."""
        tensors = {id(holder.tensor): holder.tensor for _, holder in _own_parameters(self.module)}
        return [each for each in tensors.values() if "_fsdp_gathered" not in vars(each)]

    def _hold(self, weights: list[_Gathered]) -> None:
        for each in weights:
            each.swap_in()
        self.held += weights

    def unshard(self) -> None:
        """Make the parameters whole until `reshard`, or until a forward pass that records."""
        self._hold([_Gathered(each, self.axis) for each in self._tensors()])

    def reshard(self) -> None:
        while self.held:
            self.held.pop().swap_out()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        recording = AutoContext.get_instance().recording
        if self.held and not recording:
            return self.forward(*arguments, **keywords)
        self.reshard()
        weights: list[_Gathered] = []

        def after_backward(_: object) -> list[None]:
            self.reshard()
            for each in weights:
                each.free()
            return []

        def before_backward() -> None:
            if not self.held:
                for each in weights if self.reshards else ():
                    each.gather_again()
                self._hold(weights)
                thread.passes[-1].on_undo(self.reshard)  # a pass that fails never reaches `last`

        # The backward pass takes nodes from the latest to the earliest, so this one follows all of the module's own.
        last = _Step(None, "fully_shard", (), after_backward) if recording else None
        weights += [_Gathered(each, self.axis) for each in self._tensors()]
        self._hold(weights)
        try:
            result = self.forward(*arguments, **keywords)
        finally:
            self.reshard()
        for each in weights if self.reshards else ():
            each.free()
        if last is None:
            return result
        if not isinstance(result, Tensor | tuple | list | dict):
            raise TypeError(f"fully_shard: forward gave a {type(result).__name__}; return a Tensor, a tuple or a dict")
        return _entered(result, before_backward, last)


def _entered(result: Any, before_backward: Callable[[], None], last: Node) -> Any:
    """`result`, with each Tensor in it made to call `before_backward` and to wake `last` when its gradient arrives."""
    if isinstance(result, tuple | list):
        items = [_entered(each, before_backward, last) for each in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    if isinstance(result, dict):
        return type(result)(**{key: _entered(each, before_backward, last) for key, each in result.items()})
    if not isinstance(result, Tensor) or result.node is None:
        return result

    def backward(grad: Any) -> list[Any]:
        before_backward()
        return [grad, {}]

    entry = Tensor(result.value)
    entry.attach(_Step(result.value.spec, "fully_shard", [result.node, last], backward))
    return entry
