"""A run's folder: claiming it, and opening its checkpoint as the model that the header describes."""

import dataclasses
import itertools
import shutil
import sys
import typing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any

from ttml import checkpointing, init
from ttml.common.config_schema import Config, to_yaml
from ttml.common.data import CharTokenizer
from ttml.core.files import is_empty, replacing
from ttml.datasets.text import RUN_MARK
from ttml.device import DataType
from ttml.models import MODEL_TYPES
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel
from ttml.modules.lora import without_lora
from ttml.pretrained.tokenizer import saved_tokenizer
from ttml.trainers.app.metrics import METRICS, read_metrics

RUNS = Path("runs")
CHECKPOINT, CONFIG, TOKENIZER = "model.safetensors", "config.yaml", "tokenizer"
KINDS: dict[str, tuple[Any, type]] = {**MODEL_TYPES, "mlp": (MultiLayerPerceptron, MultiLayerPerceptronParameters)}


def is_run(path: str | Path) -> bool:
    folder = Path(path).expanduser()
    is_copy = (folder / CHECKPOINT).is_file() and any((folder / name).exists() for name in (METRICS, TOKENIZER))
    return is_copy or (folder / RUN_MARK).is_file()


def model_record(path: str | Path) -> dict[str, Any]:
    """What `describe` said of a run's model."""
    checkpoint = Path(path).expanduser() / CHECKPOINT
    if not checkpoint.is_file():
        raise FileNotFoundError(f"{path} has no {CHECKPOINT}: it is not a run's folder, or the run has not saved yet")
    if "model" not in (header := checkpointing.read_header(checkpoint)):
        raise ValueError(f"{checkpoint} describes no model: it was not saved by `ttml train`")
    return dict(header["model"])


def empty_model(path: str | Path, **changes: Any) -> AbstractModuleBase:
    """A run's architecture, with zeros for weights. `changes` are to its record."""
    try:
        return rebuild(model_record(path) | changes)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} describes no model that this ttml can build ({error!r})") from None


def open_model(path: str | Path) -> AbstractModuleBase:
    """The model at a run's last checkpoint, in evaluation mode."""
    model = empty_model(path)
    checkpointing.load_checkpoint(Path(path).expanduser() / CHECKPOINT, model.parameters())
    model.eval()
    return model


def open_tokenizer(path: str | Path) -> Any:
    """A run's tokenizer, or None if it learned from images or from bare ids."""
    folder = Path(path).expanduser() / TOKENIZER
    if not folder.is_dir():
        return None
    return CharTokenizer.load(folder) if (folder / CharTokenizer.FILE_NAME).is_file() else saved_tokenizer(folder)


def open_run(path: str | Path) -> tuple[AbstractModuleBase, Any]:
    """A language model and its tokenizer."""
    model, tokenizer = open_model(path), open_tokenizer(path)
    if tokenizer is None:
        raise ValueError(f"{path} has no tokenizer: it learned from images, or from ids without tokenizer_type bpe")
    return model, tokenizer


def check_free(folder: Path, resume: bool) -> None:
    if is_run(folder):
        if not resume and ((folder / CHECKPOINT).exists() or read_metrics(folder)):  # not one that failed to start
            raise FileExistsError(f"{folder} holds another run: continue it with --resume, or choose another --out")
    elif not is_empty(folder):
        raise FileExistsError(f"{folder} has files, and is not a run's folder: choose a new or empty one for --out")


@contextmanager
def claimed(folder: Path | None, name: str, resume: bool) -> Iterator[Path]:
    """The folder, or a new `runs/NAME-N`, which no other run may use during the block."""
    folder = folder or _new_folder(name)
    check_free(folder, resume)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / RUN_MARK).open("a") as lock:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system lets go when the process ends
            except BlockingIOError:
                raise FileExistsError(f"a run is still writing to {folder}: stop it, or choose another --out") from None
            except OSError as error:  # as on some cluster file systems
                print(f"{folder} cannot be locked ({error.strerror}): start no other run there", file=sys.stderr)
        yield folder


def _new_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            (folder := RUNS / f"{name}-{next(numbers)}").mkdir()
            return folder


def write_config(folder: Path, config: Config) -> None:
    with replacing(folder / CONFIG) as staged:
        staged.write_text(to_yaml(config), "utf-8")


def write_tokenizer(folder: Path, tokenizer: Any) -> None:
    shutil.rmtree(folder / TOKENIZER, ignore_errors=True)  # left by a start that never reached a checkpoint
    if tokenizer:
        tokenizer.save(folder / TOKENIZER)


def describe(model: AbstractModuleBase) -> dict[str, Any]:
    plain = without_lora(model)
    return {
        "kind": next(kind for kind, (model_type, _) in KINDS.items() if isinstance(plain, model_type)),
        "config": {key: value for key, value in _encoded(plain.config).items() if key != "use_tp"},
        "dtype": next(iter(plain.parameters().values())).dtype.name,
        "lora": _encoded(model.lora_config) if isinstance(model, LoraModel) else None,
    }


def rebuild(record: dict[str, Any], **changes: Any) -> AbstractModuleBase:
    """The model that `describe` saw, with zeros for weights. `changes` are fields of its config."""
    model_type, config_type = KINDS[record["kind"]]
    with init.skip():
        model: AbstractModuleBase = model_type(_decoded(config_type, record["config"] | changes))
        model.to(DataType[record["dtype"]])
        return LoraModel(model, _decoded(LoraConfig, record["lora"])) if record["lora"] else model


def _encoded(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _encoded(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value.name if isinstance(value, Enum) else value


def _decoded(kind: Any, value: Any) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        types = typing.get_type_hints(kind)
        return kind(**{name: _decoded(types[name], each) for name, each in value.items()})
    return kind[value] if isinstance(kind, type) and issubclass(kind, Enum) else value
