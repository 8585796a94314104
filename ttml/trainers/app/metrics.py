"""A run's record of its steps: `metrics.jsonl` and, with the [plot] extra, a loss curve and TensorBoard events."""

import importlib.util
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ttml.core.files import replacing
from ttml.trainers.callback import TrainerCallback

METRICS, CURVE, EVENTS = "metrics.jsonl", "loss.png", "tensorboard"

Records = Sequence[Mapping[str, float]]


def read_metrics(folder: str | Path) -> list[dict[str, float]]:
    """A record for each step. A line that a kill cut short is left out."""
    path, records = Path(folder).expanduser() / METRICS, []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return records


class MetricsRecorder(TrainerCallback):
    """Keeps `metrics.jsonl`. A step's line is written before its checkpoint, so a resume only ever trims."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / METRICS

    def on_train_begin(self, trainer: Any) -> None:
        kept = [record for record in read_metrics(self.path.parent) if record["step"] <= trainer.step]
        with replacing(self.path) as staged:
            staged.write_text("".join(f"{json.dumps(record)}\n" for record in kept), "utf-8")

    def on_step_end(self, trainer: Any, step: int, loss: float, lr: float) -> None:
        with self.path.open("ab") as file:
            file.write(f"{json.dumps(trainer.metrics)}\n".encode())


def save_loss_curve(records: Records, path: str | Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for key, label, style in (
        ("loss", "training", {"lw": 0.7, "alpha": 0.6}),
        ("val_loss", "validation", {"marker": "o"}),
    ):
        if points := [(record["step"], record[key]) for record in records if key in record]:
            axes.plot(*zip(*points, strict=True), label=label, **style)
    axes.set(xlabel="step", ylabel="loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(Path(path).expanduser(), dpi=130)


class Plotter(TrainerCallback):
    """Copies `metrics.jsonl` to TensorBoard at each validation, and draws the curve at the end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pending: list[Mapping[str, float]] = []

    @staticmethod
    def is_available() -> bool:
        return all(importlib.util.find_spec(name) for name in ("matplotlib", "tensorboardX"))

    def on_train_begin(self, trainer: Any) -> None:
        importlib.import_module("tensorboardX")  # slow, so not left to the middle of the run
        shutil.rmtree(self.folder / EVENTS, ignore_errors=True)  # it may hold steps that a resume has trimmed
        self._pending = list(read_metrics(self.folder))

    def on_step_end(self, trainer: Any, step: int, loss: float, lr: float) -> None:
        self._pending.append(trainer.metrics)

    def on_eval_end(self, trainer: Any, step: int, eval_loss: float) -> None:
        self._write_events()

    def on_train_end(self, trainer: Any) -> None:
        self._write_events()
        save_loss_curve(read_metrics(self.folder), self.folder / CURVE)

    def _write_events(self) -> None:
        from tensorboardX import SummaryWriter

        if not self._pending:
            return
        suffix = f".{self._pending[0]['step']:09}"  # each part has its own file, even within one second
        with SummaryWriter(str(self.folder / EVENTS), filename_suffix=suffix) as writer:
            for record in self._pending:
                for name in record.keys() - {"step"}:
                    writer.add_scalar(name, record[name], record["step"])
        self._pending = []
