"""The errors of a run against float64, and their table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ttml import device
from ttml.comparison.recording import NonFinite, Run, Update
from ttml.device.numerics.dtypes import Array

MOSTLY = 0.5


@dataclass(frozen=True)
class Errors:
    """Each error is the norm of the difference from float64, over the norm of the float64 value."""

    result: float | None  # of what the step returned
    modules: dict[str, float]  # of each module's output
    gradients: dict[str, float]  # of each parameter's
    unchanged: dict[str, float]  # of the elements that a gradient moves in float64, the share that kept their value
    first_non_finite: NonFinite | None


def _values(tensor: device.Tensor) -> Array:
    return tensor.to_numpy().astype(np.float64)


@np.errstate(all="ignore")
def _error(values: Array, exact: Array) -> float:
    values, exact = values.ravel(), exact.ravel()
    difference = np.linalg.norm(np.where(values == exact, 0, values - exact))
    return float(difference and difference / np.linalg.norm(exact[np.isfinite(exact)]))


def _errors(tensors: Mapping[str, device.Tensor], exact: Mapping[str, device.Tensor]) -> dict[str, float]:
    alike = [name for name in exact if name in tensors and tensors[name].spec.size == exact[name].spec.size]
    return {name: _error(_values(tensors[name]), _values(exact[name])) for name in alike}


def _moved(update: Update) -> Array:
    return np.asarray(_values(update.after) != _values(update.before))


def _due(update: Update) -> Array:
    """Elements that move by weight decay alone, such as unused rows of an embedding, are left out."""
    return np.asarray(_moved(update) & (_values(update.gradient) != 0))


def measure(run: Run, reference: Run) -> Errors:
    gradients = [{name: update.gradient for name, update in each.parameters.items()} for each in (run, reference)]
    moved = {name: _due(update) for name, update in reference.parameters.items() if name in run.parameters}
    return Errors(
        None if run.result is None or reference.result is None else _error(run.result, reference.result),
        _errors(run.modules, reference.modules),
        _errors(*gradients),
        {name: 1 - float(_moved(run.parameters[name])[due].mean()) for name, due in moved.items() if due.any()},
        run.non_finite,
    )


def _table(title: str, columns: Mapping[str, Mapping[str, float]], form: str) -> list[str]:
    names = list(dict.fromkeys(name for column in columns.values() for name in column))
    width = max(map(len, [title, *names]))

    def line(name: str, cells: Sequence[str]) -> str:
        return name.ljust(width) + "".join(cell.rjust(12) for cell in cells)

    rows = [
        line(name, [format(each[name], form) if name in each else "-" for each in columns.values()]) for name in names
    ]
    return [line(title, list(columns)), *rows, ""] if names else []


class Comparison(dict[str, Errors]):
    """The errors under each numerics. Printing it gives tables."""

    @property
    def rounded_away(self) -> dict[str, float]:
        """The parameters that the card leaves mostly unchanged where float64 updates them, each with that share."""
        shares = self["hardware"].unchanged if "hardware" in self else {}
        return {name: share for name, share in shares.items() if share > MOSTLY}

    def __str__(self) -> str:
        results = {mode: {} if each.result is None else {"result": each.result} for mode, each in self.items()}
        lines = [
            *_table("Output error", {mode: each.modules | results[mode] for mode, each in self.items()}, ".1e"),
            *_table("Gradient error", {mode: each.gradients for mode, each in self.items()}, ".1e"),
            *_table("Updates rounded away", {"hardware": self.rounded_away}, ".0%"),
            *(f"First NaN or infinity, {mode}: {each.first_non_finite or 'none'}" for mode, each in self.items()),
        ]
        return "\n".join(lines)
