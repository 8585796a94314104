"""What all of ttnn's ops have in common."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ttml.device.ttnn.memory_config import MemoryConfig, to_memory_config

Result = TypeVar("Result")


def check_raw(op: str, operands: Iterable[Any]) -> None:
    if any(hasattr(each, "get_value") for each in operands):
        raise TypeError(f"{op}: ttnn's ops take raw tensors; pass tensor.get_value()")


def ttnn_op(function: Callable[..., Result]) -> Callable[..., Result]:
    """Give an op the keyword `memory_config`, which places its results, and a clear error for autograd's Tensors."""

    @functools.wraps(function)
    def op(*operands: Any, memory_config: MemoryConfig | None = None, **keywords: Any) -> Any:
        listed = operands[0] if operands and isinstance(operands[0], list | tuple) else ()
        check_raw(function.__name__, (*operands, *listed, *keywords.values()))
        result: Any = function(*operands, **keywords)
        if isinstance(result, tuple | list):
            return type(result)(to_memory_config(each, memory_config) for each in result)
        return to_memory_config(result, memory_config)

    signature = inspect.signature(function)
    placing = inspect.Parameter("memory_config", inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(op)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), placing])
    return op


def lacking(module: str, name: str) -> AttributeError:
    return AttributeError(
        f"{module}.{name} is not available: ttml simulates the part of ttnn that tt-train scripts use, and lacks this "
        "name. ttml's own ops, or a ttml.kernel, may do its work"
    )
