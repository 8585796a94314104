"""Gives ttml's flat functions the keywords that PyTorch's functions have in common."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import ttml
from ttml.ops.in_place import form_of
from ttml.torch._devices import check_device
from ttml.torch._dtypes import checked_dtype
from ttml.torch._sharing import become_view
from ttml.torch.amp import autocasting

Function = Callable[..., Any]

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_ABOUT_MEMORY = ("layout", "memory_format", "pin_memory", "non_blocking")  # these change no value
_COMMON = frozenset({"generator", "out", *_NUMPY_SPELLINGS, *_ABOUT_MEMORY})
_READY_DTYPES = (ttml.DataType, type(None))
_IN_THE_DTYPE_OF_OUT = ("arange", "bernoulli", "eye", "full", "linspace", "ones", "zeros")
_STARRED_SIZE = ("zeros", "ones", "rand", "randn", "new_zeros", "new_ones")  # and PyTorch also takes `size=`
_PRODUCTS = ("matmul", "mm", "bmm", "einsum", "linear", "conv", "scaled_dot_product_attention")


def adapted(function: Function) -> Function:
    """`function`, also taking `device=`, `generator=`, `out=`, `axis=` and the like."""
    common = _COMMON | {"size"} if function.__name__ in _STARRED_SIZE else _COMMON

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords:
            return function(*args)
        if "device" in keywords:  # by far the commonest
            check_device(keywords.pop("device"))
        if common.isdisjoint(keywords) and type(keywords.get("dtype")) in _READY_DTYPES:
            return function(*args, **keywords)
        return _call_with_common_keywords(function, args, keywords)

    return call


def _call_with_common_keywords(function: Function, args: tuple[Any, ...], given: dict[str, Any]) -> Any:
    keywords = {_NUMPY_SPELLINGS.get(name, name): each for name, each in given.items() if name not in _ABOUT_MEMORY}
    if "size" in keywords and function.__name__ in _STARRED_SIZE:
        args = *args, keywords.pop("size")
    if "dtype" in keywords:
        keywords["dtype"] = checked_dtype(keywords["dtype"])
    generator, out = keywords.pop("generator", None), keywords.pop("out", None)
    if args and out is args[0] and out.dtype is ttml.bfloat16 and hasattr(out, f"{function.__name__}_"):
        function, out = form_of(function), None  # so that small updates add up, as they do in place
    if generator is None:
        result = function(*args, **keywords)
    else:
        with generator.drawing():
            result = function(*args, **keywords)
    return result if out is None else _written(function.__name__, out, result)


def _written(op: str, out: Any, result: Any) -> Any:
    if isinstance(out, tuple | list):
        return getattr(result, "_make", tuple)(_written(op, *pair) for pair in zip(out, result, strict=True))
    if out.numel() != result.numel():
        out.data = ttml.zeros_like(result, dtype=out.dtype)
    elif out.shape != result.shape:
        become_view(out, lambda before: before.reshape(result.shape))
    if op not in _IN_THE_DTYPE_OF_OUT:
        out.check_fits(result, op)
    return out.copy_(result)


def flat_functions() -> dict[str, Function]:
    """Every op that is reached as `ttml.NAME`, by name. Products follow `autocast`."""
    return {
        name: autocasting(function) if name.startswith(_PRODUCTS) else function
        for name, function in vars(ttml).items()
        if inspect.isfunction(function)
        and function.__module__.startswith("ttml.ops")
        and name not in ("rope", "swiglu")
    }
