"""In-place forms. Whatever an earlier op saved is untouched: memory is overwritten only if nothing else reads it.

Outside the graph, a bfloat16 tensor is updated from the float32 values behind it, so that small updates add up.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Concatenate, ParamSpec

import numpy as np

from ttml import device
from ttml.autograd import views
from ttml.autograd.graph import thread
from ttml.autograd.recording import needs_grad
from ttml.autograd.tensor import Tensor
from ttml.device import settings
from ttml.device.card.program import ARITHMETIC
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BFLOAT16, BLOCK_FLOATS, BOOL, FLOAT32
from ttml.device.ops import elementwise, unrounded
from ttml.device.ops.scatters import first_places
from ttml.device.runtime import on_card
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.ownership import holds_alone
from ttml.device.settings import special
from ttml.ops import indexing, logic, random, scatters
from ttml.ops.operands import Operand, raw, shape_of

Arguments = ParamSpec("Arguments")

SMALLEST_OVERWRITTEN = 1 << 16  # elements: a smaller result is as cheap in new memory, which is still in the cache


def _is_unrounded(tensor: Tensor, operands: Sequence[Any]) -> bool:
    base = views.base_of(tensor)
    return unrounded.applies_to(tensor.value) and not any(map(needs_grad, (tensor, base, *operands)))


def _kept(operand: Any) -> bool:
    return isinstance(operand, Tensor) and views.has_unrounded(operand)


def _wide(operand: Any) -> Any:
    return Tensor(views.widened(operand)) if _kept(operand) else operand


def _update_unrounded(name: str, op: Callable[..., Tensor], tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    result = current_device.on_host(lambda: op(Tensor(views.widened(tensor)), *map(_wide, args), **keywords))
    tensor.check_fits(result, name)
    if not current_device.is_watched():
        views.write_unrounded(name, tensor, result.value)
        return tensor
    # The card has one program, on the bfloat16 values. It writes a view where that lies, and anything else anew.
    base = views.base_of(tensor)
    before = on_card.keep(base.value)
    current_device.on_host(views.write_unrounded, name, tensor, result.value)
    reads, written = [each.value for each in (tensor, *args) if isinstance(each, Tensor)], tensor.value
    if base is tensor:
        new = device.Tensor(written.spec, written.buffer, written.offset)
        on_card.share(written, on_card.step(name, reads, new, work=ARITHMETIC))
    else:
        on_card.run(name, reads, [], updates=[written], work=ARITHMETIC)
        on_card.share(base.value, before)
    return tensor


@Kernel
def _add(x: Block, y: Block, alpha: Block) -> Block:
    return x + _scaled(y, alpha)


@Kernel
def _subtract(x: Block, y: Block, alpha: Block) -> Block:
    return x - _scaled(y, alpha)


def _scaled(y: Block, alpha: Block) -> Block:
    """Rounded before it is added, as by the two ops that a watched card runs."""
    return y if alpha is None else np.where(y == y, y * alpha, y)


_OVERWRITING = {"add": _add, "sub": _subtract, "mul": elementwise.multiply}
_ARITHMETIC = {"add": elementwise.add, "sub": elementwise.subtract, "mul": elementwise.multiply}


def _overwrites(kernel: Kernel, tensor: Tensor, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Update a float32 tensor where it lies, in one pass, if it may be and `args` is a float or a tensor like it."""
    factors = () if kernel is elementwise.multiply else (keywords.get("alpha"),)
    if len(args) != 1 or len(keywords) != sum(type(each) in (int, float) for each in factors):
        return False
    if (other := _plain_operand(tensor, args[0])) is None or (keywords and type(other) is float):
        return False
    if not views.can_overwrite(tensor) or any(each._views for each in views.aliases(tensor)):
        return False
    kernel(tensor.value, other, *factors, out=tensor.value)
    return True


def _plain_operand(tensor: Tensor, other: Any) -> device.Tensor | float | None:
    """The raw `other`, if an update by it has nothing to check, cast or record, as in a hand-written optimizer."""
    spec = tensor.value.spec
    if spec.dtype is not FLOAT32 or special or tensor._view_of or tensor._mirror:
        return None
    if type(other) is float:
        return None if tensor.node and thread.recording else other
    if not isinstance(other, Tensor) or ((tensor.node or other.node) and thread.recording):
        return None
    return value if (value := other.value).spec is spec else None


def form_of(op: Callable[Concatenate[Tensor, Arguments], Tensor]) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The in-place form of `op`."""
    name, kernel = f"{op.__name__}_", _OVERWRITING.get(op.__name__)
    arithmetic = _ARITHMETIC.get(op.__name__)

    def in_place(tensor: Tensor, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        spec = tensor.value.spec
        if spec.dtype is BFLOAT16 and _is_unrounded(tensor, (*args, *keywords.values())):
            return _update_unrounded(name, op, tensor, *args, **keywords)
        if kernel and spec.size >= SMALLEST_OVERWRITTEN and _overwrites(kernel, tensor, args, keywords):
            return tensor
        if arithmetic and len(args) == 1 and not keywords and (other := _plain_operand(tensor, args[0])) is not None:
            views.show(tensor, arithmetic.binary(tensor.value, other))
            return tensor
        return tensor.update(op(tensor, *args, **keywords), name)

    return in_place


def _put(name: str, op: Callable[..., Tensor], tensor: Tensor, *args: Any) -> Tensor:
    """Change some elements, with an `op` that takes the new values last and can `overwrite` its input.

    The elements that stay keep their lower bits, and the new ones bring theirs, as after `x[0] += y`.
    """
    *where, value = args
    views.check_writable(name, tensor, thread.recording)
    if tensor.value.spec.dtype is BFLOAT16 and (_kept(tensor) or _kept(value)):
        if not _is_unrounded(tensor, [value]):
            return tensor.update(op(tensor, *args), name)
        if (wide := views.overwritable_unrounded(tensor)) is None:
            return _update_unrounded(name, op, tensor, *args)
        current_device.on_host(lambda: op(Tensor(wide), *where, _wide(value), overwrite=True))
    elif not views.can_overwrite(tensor):
        return tensor.update(op(tensor, *args), name)
    result = op(tensor, *args, overwrite=True)
    return tensor if result.node is None else tensor.update(result, name)


def scatter_(tensor: Tensor, dim: int, index: Operand, src: Operand) -> Tensor:
    return _put("scatter_", scatters.scattered, tensor, dim, index, src)


def index_copy_(tensor: Tensor, dim: int, index: Operand, source: Operand) -> Tensor:
    item = indexing.slices_item("index_copy_", tensor, dim, index, source)
    return _put("index_copy_", indexing.with_item, tensor, *item)


def index_fill_(tensor: Tensor, dim: int, index: Operand, value: Operand) -> Tensor:
    key = indexing.slices_key("index_fill_", tensor, dim, index)
    return _put("index_fill_", indexing.with_item, tensor, key, value)


_scatter_add_all, _index_add_all = form_of(scatters.scatter_add), form_of(indexing.index_add)


def _adds_to_few(op: str, tensor: Tensor, terms: Operand) -> bool:
    """Whether it pays to take out the elements that get `terms`, add to those, and put them back."""
    few = tensor.numel() > 100_000 + 64 * prod(shape_of(op, terms))
    return few and not any(map(needs_grad, (tensor, views.base_of(tensor), terms)))


def _gathered(tensor: Tensor, dim: int, index: Operand) -> Tensor:
    """`gather`, with the lower bits."""
    result = scatters.gather(tensor, dim, index)
    if _kept(tensor) and unrounded.applies_to(result.value):
        unrounded.keep(result.value, current_device.on_host(lambda: scatters.gather(_wide(tensor), dim, index).value))
    return result


def scatter_add_(tensor: Tensor, dim: int, index: Operand, src: Operand) -> Tensor:
    if not _adds_to_few("scatter_add_", tensor, src):
        return _scatter_add_all(tensor, dim, index, src)
    first = first_places("scatter_add_", tensor.shape, dim, raw("scatter_add_", index))
    sums = _scatter_add_all(_gathered(tensor, dim, index), dim, first, src)
    return scatter_(tensor, dim, index, _gathered(sums, dim, first))


def index_add_(tensor: Tensor, dim: int, index: Operand, source: Operand, *, alpha: float = 1) -> Tensor:
    if not _adds_to_few("index_add_", tensor, source):
        return _index_add_all(tensor, dim, index, source, alpha=alpha)
    (*before, places), terms = indexing.slices_item("index_add_", tensor, dim, index, source)
    first = first_places("index_add_", (tensor.size(dim),), 0, places)
    sums = _index_add_all(tensor[*before, places], dim, first, terms, alpha=alpha)
    return _put("index_add_", indexing.with_item, tensor, (*before, places), sums[*before, first])


def _fills_by_mask(tensor: Tensor, key: device.Tensor, value: Operand) -> bool:
    """Whether `tensor[key] = value` is a `masked_fill`, and that would leave the other elements as they are."""
    is_fill = key.spec.dtype is BOOL and isinstance(value, (int, float)) and key.spec.shape == tensor.shape
    return is_fill and not (_kept(tensor) or tensor.dtype in BLOCK_FLOATS or settings.current().numerics == "hardware")


def setitem(tensor: Tensor, key: Any, value: Operand) -> None:
    if isinstance(key, Tensor) and _fills_by_mask(tensor, key.value, value):
        tensor.update(logic.masked_fill(tensor, key, value), "index_put")
        return
    is_plain = tensor.node is None and views.is_alone(tensor) and getattr(value, "node", None) is None
    if is_plain and tensor.value.spec.dtype is not BFLOAT16 and holds_alone(tensor):
        indexing.write_item(tensor.value, key, value)
    else:
        _put("index_put", indexing.with_item, tensor, key, value)


def copy_(tensor: Tensor, src: Operand) -> Tensor:
    return _put("copy_", indexing.with_item, tensor, ..., src)


def fill_(tensor: Tensor, value: Operand) -> Tensor:
    return _put("fill_", indexing.with_item, tensor, ..., value)


def zero_(tensor: Tensor) -> Tensor:
    return _put("zero_", indexing.with_item, tensor, ..., 0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return copy_(tensor, random.like("rand", tensor.value, None, a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return copy_(tensor, random.like("randn", tensor.value, None, mean, std))
