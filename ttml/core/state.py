"""Checking saved state before any of it is loaded."""

from collections.abc import Collection, Mapping

from ttml.autograd import Tensor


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
