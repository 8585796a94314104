"""From one of our models to a folder that `transformers` loads."""

import copy
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ttml.core.files import is_empty
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, NUMPY_BFLOAT16, Array, DataType
from ttml.device.ops.sharding import to_whole
from ttml.models.hf_weights import HEAD, split
from ttml.modules import LoraModel, ModuleBase
from ttml.pretrained.architectures import ARCHITECTURES, parameters_of
from ttml.pretrained.files import CONFIG, WEIGHTS, read_json
from ttml.pretrained.tokenizer import ROLES, PretrainedTokenizer

MARK = "exported_by_ttml"


def default_dtype(source: str | Path) -> DataType:
    """bfloat16, unless `source` is an export in float32: bfloat16 would round much of its tuning away."""
    path = Path(source, CONFIG).expanduser()
    config = read_json(path) if path.is_file() else {}
    return FLOAT32 if config.get(MARK) and config.get("dtype") == "float32" else BFLOAT16


def _check_free(folder: Path) -> None:
    occupied = folder.exists() and not is_empty(folder)
    if occupied and not ((folder / CONFIG).is_file() and read_json(folder / CONFIG).get(MARK)):
        raise FileExistsError(f"save_pretrained: {folder} holds something other than an export; give a new folder")


def _write(
    folder: Path, config: dict[str, Any], arrays: dict[str, Array], tokenizer: PretrainedTokenizer | None
) -> None:
    """Nothing in `folder` is replaced until every file is written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.resolve().parent) as temporary:
        staging = Path(temporary)
        (staging / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
        if tokenizer is not None:
            tokenizer.save(staging)
        try:
            safetensors.numpy.save_file(arrays, staging / WEIGHTS, {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise OSError(f"save_pretrained: cannot write {folder / WEIGHTS}: {error}") from None
        with suppress(OSError):  # the library makes it private, but some file systems have no modes
            (staging / WEIGHTS).chmod((staging / CONFIG).stat().st_mode)
        for path in sorted(staging.iterdir(), key=lambda path: path.name != CONFIG):
            path.replace(folder / path.name)


def save_pretrained(model: ModuleBase, tokenizer: PretrainedTokenizer | None, folder: str | Path) -> None:
    """Export a NanoGPT, Llama or Qwen3 to a new folder, or over an earlier export. The model itself is not changed.

    A `LoraModel` is merged and written in float32, as bfloat16 would round much of what it learned away.
    """
    if tokenizer is not None and not isinstance(tokenizer, PretrainedTokenizer):
        raise TypeError(f"save_pretrained: transformers cannot read a {type(tokenizer).__name__}; give None instead")
    folder = Path(folder).expanduser()
    _check_free(folder)
    plain: Any = copy.deepcopy(model).to(FLOAT32).merge() if isinstance(model, LoraModel) else model
    architecture = next((each for each in ARCHITECTURES.values() if isinstance(plain, each.model)), None)
    if architecture is None:
        raise TypeError(f"save_pretrained: a {type(plain).__name__} cannot be exported; give a NanoGPT, Llama or Qwen3")
    parameters = parameters_of(plain)
    config, layout = architecture.config_to(plain.config), architecture.layout(plain.config)
    if unplaced := sorted(parameters.keys() - layout.keys()):
        kind = config["model_type"]
        raise ValueError(f"save_pretrained: {kind} has no place for {unplaced[0]}; if it is LoRA's, give the LoraModel")
    tied = HEAD not in parameters
    if tied:
        del layout[HEAD]

    dtype = NUMPY_BFLOAT16 if all(each.dtype is BFLOAT16 for each in parameters.values()) else np.dtype(np.float32)
    arrays: dict[str, Array] = {}
    for name, parts in layout.items():
        values = to_whole(parameters[name].value) if name in parameters else np.zeros(parts[0].shape)  # an absent bias
        arrays |= split(parts, values.astype(dtype, copy=False))
    config |= {"tie_word_embeddings": tied, "dtype": dtype.name, MARK: True}
    _write(folder, config | (tokenizer.roles if tokenizer else dict.fromkeys(ROLES)), arrays, tokenizer)
