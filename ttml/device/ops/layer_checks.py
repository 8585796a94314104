"""Checks that the layers share. Planners call them, so each runs once for a set of shapes."""

from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec


def spec_of(tensor: Tensor | None) -> Spec | None:
    return None if tensor is None else tensor.spec


def require_floats(op: str, **operands: Spec | None) -> None:
    for name, spec in operands.items():
        if spec and not spec.dtype.is_floating_point:
            raise TypeError(f"{op}: the {name} is {spec.dtype.name}; cast it to a float first")


def require_integers(op: str, what: str, spec: Spec) -> None:
    if spec.dtype.is_floating_point:
        raise TypeError(f"{op}: {what} are {spec.dtype.name}; give integers")


def trailing(op: str, name: str, spec: Spec, rank: int) -> Spec:
    """`spec` as `rank` axes, without the leading ones that tt-train gives every parameter."""
    if len(spec.shape) < rank or any(size != 1 for size in spec.shape[:-rank]):
        raise ValueError(f"{op}: the {name} has shape {spec.shape}; it must have rank {rank}, after any leading ones")
    return spec.view(spec.shape[-rank:], spec.strides[-rank:])


def require_vectors(op: str, size: int, **operands: Spec | None) -> None:
    """Each operand is absent, or has one float for each of `size` features."""
    require_floats(op, **operands)
    for name, spec in operands.items():
        if spec and (spec.shape[-1:] != (size,) or spec.size != size):
            raise ValueError(f"{op}: the {name} has shape {spec.shape}; it needs one value for each of {size} features")
