"""Checks on parameters and saved state, made before anything changes."""

from collections.abc import Collection, Mapping
from typing import Any

from ttml.autograd import Tensor
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, DataType

NAMES_SHOWN = 4


def by_name(parameters: Any) -> Mapping[str, Tensor]:
    """A model's `parameters()` as a map. Those of a `ttml.torch` model are an iterator, which can give the names."""
    named: Mapping[str, Tensor] = parameters.by_name() if hasattr(parameters, "by_name") else parameters
    return named


def listed(names: Collection[str]) -> str:
    """The first few names in order, and a count of the rest, for a message."""
    rest = len(names) - NAMES_SHOWN
    return ", ".join(sorted(names)[:NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def check_trainable(what: str, dtype: DataType) -> None:
    if dtype not in (BFLOAT16, FLOAT32):
        raise TypeError(
            f"{what} cannot be trained as {dtype!r}; use ttml.bfloat16 or ttml.float32, "
            "and for block-float weights device.configure(weight_dtype=...)"
        )


def check_keys(op: str, expected: Collection[str], given: Collection[str]) -> None:
    missing, extra = [key for key in expected if key not in given], [key for key in given if key not in expected]
    if missing or extra:
        problems = [f"{label} {', '.join(keys)}" for label, keys in (("lacks", missing), ("has extra", extra)) if keys]
        raise ValueError(f"{op}: the state {' and '.join(problems)}; load it into what it was saved from")


def check_tensors(op: str, expected: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
    check_keys(op, expected, given)
    for name, tensor in given.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: {name} is a {type(tensor).__name__}; give a ttml.autograd.Tensor")
        if tensor.shape != expected[name].shape:
            raise ValueError(f"{op}: {name} has shape {tensor.shape} in the state, but {expected[name].shape} here")


def note_replacement(old: Tensor, new: Tensor) -> None:
    """Let an optimizer that still holds `old` find out that its module has moved on to `new`."""
    vars(new).pop("_replacement", None)
    if new is not old:
        vars(old)["_replacement"] = new


def replacement_of(tensor: Tensor) -> Tensor | None:
    latest = None
    while (found := vars(tensor).get("_replacement")) is not None:
        latest = tensor = found
    return latest
