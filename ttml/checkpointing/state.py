"""Saving and loading weights, optimizers and schedulers."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ttml import device, mpi, seeding
from ttml.autograd import NamedParameters, Tensor
from ttml.checkpointing import container
from ttml.core.progress import Bar
from ttml.core.state import by_name, listed
from ttml.device import DataType
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, NUMPY_INTEGERS, Array
from ttml.device.ops import sharding, unrounded
from ttml.device.ops.transfer import dtype_of

MODEL, UNROUNDED, OPTIMIZER = "model/", "unrounded/", "optimizer/"
HOST_TYPES = {**NUMPY_INTEGERS, DataType.BFLOAT16: NUMPY_BFLOAT16}  # float32 holds every other format exactly

Tensors = Mapping[str, Tensor]


class Stateful(Protocol):
    def get_state_dict(self) -> dict[str, Any]: ...

    def set_state_dict(self, state: Any, /) -> None: ...


class MismatchError(ValueError, RuntimeError):
    """A checkpoint is of another model. tt-train's scripts catch a RuntimeError."""


def save_checkpoint(
    path: str | Path,
    header: Any = None,
    model_params: Tensors | None = None,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
    *,
    display_progress: bool = False,
) -> None:
    """Write what is given, and the random generators. A module's `parameters()` bring its buffers along.

    A kill, a full disk or a diverged weight leaves any earlier file at `path` as it was.
    """
    weights, buffers = _weights_and_buffers(model_params)
    arrays = {}
    for name, tensor in Bar((weights | buffers).items(), "saving", disable=not display_progress):
        arrays[MODEL + name] = _to_host(MODEL + name, tensor, tensor, may_be_infinite=not tensor.requires_grad)
        if (wide := unrounded.behind(tensor.value)) is not None:
            arrays[UNROUNDED + name] = _to_host(MODEL + name, Tensor(wide), tensor, may_be_infinite=True)
    state, world = {} if optimizer is None else optimizer.get_state_dict(), mpi.joined()
    for prefix, table in tables(state):
        for name, tensor in table.items():
            arrays[prefix + name] = _to_host(prefix + name, tensor, weights.get(name, tensor))
    records = {
        "header": {} if header is None else header,
        "buffers": list(buffers),
        "optimizer": None if optimizer is None else _optimizer_record(state),
        "scheduler": None if scheduler is None else scheduler.get_state_dict(),
        "generators": {**seeding.get_states(), "rank": world.rank, "own": sorted(world.own_generators)},
    }
    container.write(Path(path).expanduser(), arrays, records)


def read_header(path: str | Path) -> Any:
    with container.reading(path) as file:
        return file.record("header")


def load_checkpoint(
    path: str | Path,
    model_params: Tensors | None = None,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
    *,
    display_progress: bool = False,
) -> Any:
    """Load into what is given, and return the header. Nothing changes unless everything fits.

    Giving an optimizer means that training goes on, so the random generators are restored too.
    """
    with container.reading(path) as file, ExitStack() as undo:
        header, weights = file.record("header"), {} if model_params is None else _targets(file, model_params)
        with_low_bits = file.shapes(UNROUNDED)
        values = {
            name: _value(file, name, tensor.value, name in with_low_bits)
            for name, tensor in Bar(weights.items(), "loading", disable=not display_progress)
        }
        for kind, target in ("optimizer", optimizer), ("scheduler", scheduler):
            if target is None:
                continue
            if (record := file.record(kind)) is None:
                raise ValueError(f"{path} was saved without the {kind}'s state; load it without `{kind}=`")
            state = _optimizer_state(file, record, weights) if target is optimizer else record
            undo.callback(target.set_state_dict, target.get_state_dict())
            try:
                target.set_state_dict(state)
            except (KeyError, TypeError, ValueError) as error:
                raise MismatchError(f"{path} does not fit this {kind}: {error}") from None
        if optimizer is not None:
            undo.callback(seeding.set_states, seeding.get_states())
            _restore_generators(file.record("generators"))
        undo.pop_all()
    for name, value in values.items():
        weights[name].set_value(value)
    return header


def tables(state: Mapping[str, Any], prefix: str = OPTIMIZER) -> Iterator[tuple[str, Tensors]]:
    """Each map of tensors in an optimizer's state, at any depth, with what its names begin with in the file."""
    for key, value in state.items():
        if _is_table(value):
            yield f"{prefix}{key}/", value
        elif isinstance(value, Mapping):
            yield from tables(value, f"{prefix}{key}/")


def _value(file: container.Reader, name: str, like: device.Tensor, has_low_bits: bool) -> device.Tensor:
    if has_low_bits and unrounded.applies_to(like):
        return unrounded.rounded("typecast", sharding.from_whole(file.array(UNROUNDED + name), like, DataType.FLOAT32))
    return sharding.from_whole(file.array(MODEL + name), like)


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, Tensor) for each in value.values())


def _optimizer_record(state: Mapping[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {"tables": [], "parts": {}, "values": {}}
    for key, value in state.items():
        if _is_table(value):
            record["tables"].append(key)
        elif isinstance(value, Mapping) and any(tables(value)):
            record["parts"][key] = _optimizer_record(value)
        else:
            record["values"][key] = value
    return record


def _optimizer_state(
    file: container.Reader, record: Mapping[str, Any], weights: Tensors, prefix: str = OPTIMIZER
) -> dict[str, Any]:
    state = dict(record["values"])
    for key, part in record.get("parts", {}).items():
        state[key] = _optimizer_state(file, part, weights, f"{prefix}{key}/")
    for key in record["tables"]:
        state[key] = NamedParameters()
        for name in file.shapes(f"{prefix}{key}/"):
            array = file.array(f"{prefix}{key}/{name}")
            if name in weights:
                value = sharding.from_whole(array, weights[name].value, dtype_of(array))
            else:
                value = sharding.distribute(array, None)
            state[key][name] = Tensor(value)
    return state


def _restore_generators(record: dict[str, Any]) -> None:
    """A generator that differed between MPI ranks must differ again, or all would draw the saving rank's batches."""
    seeding.set_states(record)
    if (rank := mpi.joined().rank) != record.get("rank", 0):
        seeding.branch(record.get("own", ()), rank)


def _weights_and_buffers(parameters: Tensors | None) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The given tensors, and the buffers of the module that they came from. A tied one keeps only its first name."""
    parameters = {} if parameters is None else by_name(parameters)
    module, first_names = getattr(parameters, "module", None), dict[int, str]()

    def each_once(tensors: Tensors) -> dict[str, Tensor]:
        named = ((name, each.tensor) for name, each in tensors.items())
        return {name: tensor for name, tensor in named if first_names.setdefault(id(tensor), name) is name}

    buffers = () if module is None else module.named_buffers(module.get_name())
    return each_once(parameters), each_once({name.replace(".", "/"): tensor for name, tensor in buffers})


def _to_host(name: str, tensor: Tensor, weight: Tensor, may_be_infinite: bool = False) -> Array:
    """A tensor that does not train, such as an attention mask, may hold infinities on purpose."""
    whole = sharding.to_whole(tensor.value, weight.value)
    if np.isnan(whole).any() if may_be_infinite else not np.isfinite(whole).all():
        raise FloatingPointError(f"{name} is not finite, so no checkpoint was replaced; try a lower learning rate")
    return whole.astype(HOST_TYPES.get(tensor.dtype, np.float32), order="C", copy=False)


def _targets(file: container.Reader, parameters: Tensors) -> dict[str, Tensor]:
    """The tensors to fill, checked against the file. Buffers that only came along may be absent on either side."""
    (weights, buffers), saved = _weights_and_buffers(parameters), file.shapes(MODEL)
    weights |= {name: tensor for name, tensor in buffers.items() if name in saved}
    wanted = {name: list(sharding.whole_shape(tensor.value)) for name, tensor in weights.items()}
    came_along = file.record("buffers") or ()
    problems = {
        "missing": [name for name in wanted if name not in saved],
        "extra": [name for name in saved if name not in wanted and name not in came_along],
        "misshapen": [
            f"{name} ({saved[name]} in the file, {shape} here)"
            for name, shape in wanted.items()
            if saved.get(name, shape) != shape
        ],
    }
    if found := [f"{kind} {listed(names)}" for kind, names in problems.items() if names]:
        raise MismatchError(f"{file.path} does not fit this model, so nothing was loaded: {'; '.join(found)}")
    if unsaved := [name for name in buffers if name not in saved]:
        warnings.warn(f"{file.path} was saved without {listed(unsaved)}, which keep their values", stacklevel=3)
    return weights
