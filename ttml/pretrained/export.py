"""From one of our models to a folder that `transformers` loads."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import safetensors

from ttml.core.files import is_empty
from ttml.core.tensor_files import write_safetensors
from ttml.device.numerics.dtypes import BFLOAT16, NUMPY_BFLOAT16, Array
from ttml.device.ops.sharding import to_whole
from ttml.models.hf_weights import HEAD, layout_name, split
from ttml.modules import LoraLinear, LoraModel, ModuleBase
from ttml.modules.lora import without_lora
from ttml.pretrained.architectures import ARCHITECTURES, parameters_of, resolved
from ttml.pretrained.files import CONFIG, WEIGHTS, read_json, write_json
from ttml.pretrained.tokenizer import FILES, ROLES, PretrainedTokenizer

MARK = "exported_by_ttml"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
STAGING = ".export-"


def _is_ours(folder: Path, config: str) -> bool:
    """Whether an earlier call wrote `folder`. peft warns of unknown keys, so an adapter's weights bear the mark."""
    if config == CONFIG:
        return (folder / CONFIG).is_file() and bool(read_json(folder / CONFIG).get(MARK))
    with (
        suppress(OSError, safetensors.SafetensorError),
        safetensors.safe_open(folder / ADAPTER_WEIGHTS, "numpy") as file,
    ):
        return MARK in (file.metadata() or {})
    return False


@contextmanager
def staged(caller: str, folder: str | Path, config: str) -> Iterator[Path]:
    """A place to write files, which then replace an earlier export's. Until all are written, `folder` is as it was."""
    folder = Path(folder).expanduser()
    if not is_empty(folder) and not _is_ours(folder, config):
        raise FileExistsError(f"{caller}: {folder} holds something other than an export; give a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in folder.glob(f"{STAGING}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    # Inside the folder, since it may be a mount point, or its parent read-only.
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as temporary:
        yield (staging := Path(temporary))
        for stale in (path for pattern in FILES if config == CONFIG for path in list(folder.glob(pattern))):
            stale.unlink()
        for path in sorted(staging.iterdir(), key=lambda path: path.name not in (CONFIG, ADAPTER_WEIGHTS)):
            path.replace(folder / path.name)


def _adapted_weights(model: ModuleBase) -> dict[str, LoraLinear]:
    return {layout_name(f"{name}.weight"): each for name, each in model.named_modules() if isinstance(each, LoraLinear)}


def save_pretrained(model: ModuleBase, tokenizer: PretrainedTokenizer | None, folder: str | Path) -> None:
    """Export a NanoGPT, Llama or Qwen3 to a new folder, or over an earlier export. The model itself is not changed.

    A `LoraModel` is merged and written in float32, as bfloat16 would round much of what it learned away.
    """
    if tokenizer is not None and not isinstance(tokenizer, PretrainedTokenizer):
        raise TypeError(f"save_pretrained: transformers cannot read a {type(tokenizer).__name__}; give None instead")
    plain = without_lora(model)
    architecture = next((each for each in ARCHITECTURES.values() if isinstance(plain, each.model)), None)
    if architecture is None:
        raise TypeError(f"save_pretrained: a {type(plain).__name__} cannot be exported; give a NanoGPT, Llama or Qwen3")
    parameters = parameters_of(plain)
    adapted = _adapted_weights(plain) if isinstance(model, LoraModel) else {}
    parameters = {name: each for name, each in parameters.items() if not (adapted and ".lora_" in name)}
    config, layout = architecture.config_to(plain.config), architecture.layout(plain.config)
    if unplaced := sorted(parameters.keys() - layout.keys()):
        kind = config["model_type"]
        raise ValueError(f"save_pretrained: {kind} has no place for {unplaced[0]}; if it is LoRA's, give the LoraModel")
    config = (tokenizer.roles if tokenizer else dict.fromkeys(ROLES)) | config
    try:
        resolved(config)
    except ValueError as error:
        raise ValueError(f"save_pretrained: {error}; save the model with ttml.checkpointing instead") from None
    tied = HEAD not in parameters and HEAD not in adapted
    if tied:
        del layout[HEAD]

    is_narrow = model is plain and all(each.dtype is BFLOAT16 for each in parameters.values())
    dtype = NUMPY_BFLOAT16 if is_narrow else np.dtype(np.float32)
    arrays: dict[str, Array] = {}
    for name, parts in layout.items():  # one at a time, so that no second model is held
        tensor = adapted[name].merged().weight.tensor if name in adapted else parameters.get(name)
        values = np.zeros(parts[0].shape) if tensor is None else to_whole(tensor.value)  # an absent bias is zero
        arrays |= split(parts, values.astype(dtype, copy=False))
    config |= {"tie_word_embeddings": tied, "dtype": dtype.name, MARK: True}
    with staged("save_pretrained", folder, CONFIG) as staging:
        write_json(staging / CONFIG, config)
        if tokenizer is not None:
            tokenizer.save(staging)
        write_safetensors(staging / WEIGHTS, arrays, {"format": "pt"})
