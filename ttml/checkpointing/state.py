"""Saving and loading weights, optimizers and schedulers."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ttml.autograd import NamedParameters, Tensor
from ttml.checkpointing import container, generators
from ttml.device import DataType
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, NUMPY_INTEGERS, Array
from ttml.device.ops import sharding
from ttml.device.ops.transfer import dtype_of

MODEL, OPTIMIZER = "model/", "optimizer/"
NAMES_SHOWN = 4
HOST_TYPES = {**NUMPY_INTEGERS, DataType.BFLOAT16: NUMPY_BFLOAT16}  # float32 holds every other format exactly

Tensors = Mapping[str, Tensor]


class Stateful(Protocol):
    def get_state_dict(self) -> dict[str, Any]: ...

    def set_state_dict(self, state: Any, /) -> None: ...


def save_checkpoint(
    path: str | Path,
    header: Mapping[str, Any] | None = None,
    model_params: Tensors | None = None,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
) -> None:
    """Write what is given, and the random generators. `header` is yours, and holds JSON values.

    A kill, a full disk or a value that is not finite leaves any earlier file at `path` as it was.
    """
    weights = _each_once(model_params or {})
    arrays = {MODEL + name: _to_host(tensor, tensor) for name, tensor in weights.items()}
    records = {"header": dict(header or {}), "optimizer": None, "generators": generators.get_states()}
    records["scheduler"] = None if scheduler is None else scheduler.get_state_dict()
    if optimizer is not None:
        state = optimizer.get_state_dict()
        tables = [key for key, value in state.items() if is_table(value)]
        records["optimizer"] = {"tables": tables, "values": {key: state[key] for key in state if key not in tables}}
        for key in tables:
            for name, tensor in state[key].items():
                arrays[f"{OPTIMIZER}{key}/{name}"] = _to_host(tensor, weights.get(name, tensor))
    for name, array in arrays.items():
        if not _is_finite(array):
            raise FloatingPointError(f"{name} is not finite, so {path} was left alone; try a lower learning rate")
    container.write(Path(path), arrays, records)


def read_header(path: str | Path) -> dict[str, Any]:
    with container.reading(Path(path)) as (_, records):
        return dict(records["header"])


def load_checkpoint(
    path: str | Path,
    model_params: Tensors | None = None,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
) -> dict[str, Any]:
    """Load into what is given, and return the header. Nothing changes unless everything fits.

    Giving an optimizer means that training goes on, so the random generators are restored too.
    """
    weights = _each_once(model_params or {})
    with container.reading(Path(path)) as (file, records), ExitStack() as undo:
        if model_params is not None:
            _check_weights(path, file, weights)
        values = {name: sharding.from_whole(file.get_tensor(MODEL + name), w.value) for name, w in weights.items()}
        for kind, target in ("optimizer", optimizer), ("scheduler", scheduler):
            if target is None:
                continue
            if records[kind] is None:
                raise ValueError(f"{path} was saved without the {kind}'s state; load it without `{kind}=`")
            undo.callback(target.set_state_dict, target.get_state_dict())
            state = _optimizer_state(file, records[kind], weights) if target is optimizer else records[kind]
            try:
                target.set_state_dict(state)
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{path} does not fit this {kind}: {error}") from None
        if optimizer is not None:
            undo.callback(generators.set_states, generators.get_states())
            generators.set_states(records["generators"])
        undo.pop_all()
    for name, value in values.items():
        weights[name].set_value(value)
    return dict(records["header"])


def _each_once(parameters: Tensors) -> dict[str, Tensor]:
    """A tied tensor keeps only its first name."""
    first_names: dict[int, str] = {}
    for name, each in parameters.items():
        first_names.setdefault(id(each.tensor), name)
    return {name: parameters[name].tensor for name in first_names.values()}


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, Tensor) for each in value.values())


def _to_host(tensor: Tensor, weight: Tensor) -> Array:
    whole = sharding.to_whole(tensor.value, weight.value)
    return whole.astype(HOST_TYPES.get(tensor.dtype, np.float32), order="C", copy=False)


def _is_finite(array: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.isfinite(array).all())


def _optimizer_state(file: Any, record: Mapping[str, Any], weights: Tensors) -> dict[str, Any]:
    state = {**record["values"], **{key: NamedParameters() for key in record["tables"]}}
    for key in record["tables"]:
        for name in _names(file, f"{OPTIMIZER}{key}/"):
            array = file.get_tensor(f"{OPTIMIZER}{key}/{name}")
            if name in weights:
                value = sharding.from_whole(array, weights[name].value, dtype_of(array))
            else:
                value = sharding.distribute(array, None)
            state[key][name] = Tensor(value)
    return state


def _names(file: Any, prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118 (not a dict)


def _check_weights(path: str | Path, file: Any, weights: Tensors) -> None:
    saved = {name: file.get_slice(MODEL + name).get_shape() for name in _names(file, MODEL)}
    wanted = {name: list(sharding.whole_shape(tensor.value)) for name, tensor in weights.items()}
    problems = {
        "missing": [name for name in wanted if name not in saved],
        "extra": [name for name in saved if name not in wanted],
        "misshapen": [
            f"{name} ({saved[name]} in the file, {shape} here)"
            for name, shape in wanted.items()
            if saved.get(name, shape) != shape
        ],
    }
    found = [f"{kind} {_listed(names)}" for kind, names in problems.items() if names]
    if found:
        raise ValueError(f"{path} does not fit this model, so nothing was loaded: {'; '.join(found)}")


def _listed(names: list[str]) -> str:
    rest = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
