"""LoRA adapters in the format of Hugging Face's peft."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ttml.core.state import listed
from ttml.core.tensor_files import write_safetensors
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.sharding import from_whole, to_whole
from ttml.models.hf_config import require
from ttml.models.hf_weights import HEAD, Part, linear_parts, open_weights
from ttml.models.transformer import BaseTransformer
from ttml.modules import LoraConfig, LoraLinear, LoraModel
from ttml.pretrained.export import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MARK, staged
from ttml.pretrained.files import Repository, read_json, write_json

PREFIX = "base_model.model."
_FACTOR = re.compile(rf"{re.escape(PREFIX)}(.+)\.lora_[AB]\.weight")
_FIELDS = {"r": "rank", "lora_alpha": "alpha", "lora_dropout": "lora_dropout", "use_rslora": "use_rslora"}
_NO_ARITHMETIC = (  # descriptions, and choices of layers, which the stored tensors show too
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("megatron_core", "qalora_group_size", "eva_config", "ensure_weight_tying"),
)
_SUPPORTED: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],  # the others change the base model too
}


def _adapted(model: LoraModel) -> dict[str, tuple[LoraLinear, list[Part]]]:
    """The layers with adapters, and the tensors of Hugging Face's that each one's weight is made of."""
    base: Any = model.model
    parts = linear_parts(base)
    return {name: (layer, parts[name]) for name, layer in base.named_modules() if isinstance(layer, LoraLinear)}


def _factors(layer: LoraLinear, parts: list[Part]) -> dict[Part, tuple[slice, slice]]:
    """For each part that has an adapter, its rows of `lora_B` and of `lora_A`."""
    stops = np.cumsum([part.shape[0] for part in parts])
    rows = {part: range(stop - part.shape[0], stop) for part, stop in zip(parts, stops, strict=True)}
    return {
        part: (slice(own.start, own.stop), slice(number * layer.rank, (number + 1) * layer.rank))
        for number, section in enumerate(layer.sections)
        for part, own in rows.items()
        if own.start in section
    }


def why_not_an_adapter(model: LoraModel) -> str | None:
    """What keeps `save_adapter` from writing the model, if anything."""
    if not isinstance(model.model, BaseTransformer) or not model.model.hf_layout():
        return f"Hugging Face has no names for the layers of a {type(model.model).__name__}"
    trained = [name for name, each in model.model.named_parameters() if each.requires_grad and ".lora_" not in name]
    return f"the model also trains {listed(trained)}, which an adapter does not hold" if trained else None


def save_adapter(model: LoraModel, folder: str | Path, base: str | Path, revision: str | None = None) -> None:
    """Write a model's adapters for peft. `base` is the Hugging Face name or the folder of the model under them."""
    if reason := why_not_an_adapter(model):
        raise ValueError(f"save_adapter: {reason}; use save_pretrained")
    arrays: dict[str, Array] = {}
    adapted: list[Part] = []
    for layer, parts in _adapted(model).values():
        down, up = (to_whole(each.tensor.value)[0, 0].astype(np.float32) for each in (layer.lora_A, layer.lora_B))
        for part, (rows, ranks) in _factors(layer, parts).items():
            arrays[f"{PREFIX}{part.module}.lora_A.weight"] = down[ranks]
            arrays[f"{PREFIX}{part.module}.lora_B.weight"] = part.factor(layer.rank).exported(up[rows])
            adapted.append(part)
    config = {key: getattr(model.lora_config, field) for key, field in _FIELDS.items()} | {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(base),
        "revision": revision,
        "target_modules": sorted(part.module for part in adapted),
        "fan_in_fan_out": any(part.transposed for part in adapted),
        "bias": "none",
        "inference_mode": True,
    }
    with staged("save_adapter", folder, ADAPTER_CONFIG) as staging:
        write_json(staging / ADAPTER_CONFIG, config)
        write_safetensors(staging / ADAPTER_WEIGHTS, arrays, {MARK: "true"})


def adapter_config(repository: Repository) -> dict[str, Any]:
    """The settings of an adapter that ttml computes as peft does."""
    path = repository.fetch(ADAPTER_CONFIG) / ADAPTER_CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{repository} has no {ADAPTER_CONFIG}: give a folder that peft or ttml wrote")
    config = read_json(path)
    others = {key: () for key, value in config.items() if value and key not in (*_FIELDS, *_NO_ARITHMETIC)}
    try:
        require(config, **others | _SUPPORTED)
    except ValueError as error:
        raise ValueError(f"cannot load {repository}: {error}") from None
    return {"r": 8, "lora_alpha": 8} | config  # peft's defaults


def with_adapter(model: BaseTransformer, repository: Repository) -> LoraModel:
    config, path = adapter_config(repository), repository.fetch(ADAPTER_WEIGHTS) / ADAPTER_WEIGHTS
    if not path.is_file():
        raise FileNotFoundError(f"{repository} has no {ADAPTER_WEIGHTS}. Pickled weights (.bin) are never loaded")
    with open_weights([path]) as weights:
        stored = {name: weights[name] for name in weights.shapes}
    modules = {found[1] for name in stored if (found := _FACTOR.fullmatch(name))}
    lora = LoraConfig(
        target_modules=[f"^{re.escape(module)}$" for module in sorted(modules)],
        **{field: config[key] for key, field in _FIELDS.items() if config.get(key) is not None},
    )
    shapes = {
        f"{PREFIX}{part.module}.lora_{letter}.weight": shape
        for parts in linear_parts(model).values()
        for part in parts
        if part.module in modules
        for letter, shape in (("A", (lora.rank, part.shape[1])), ("B", (part.shape[0], lora.rank)))
    }
    head = stored.get(name := f"{PREFIX}lm_head.base_layer.weight")  # peft stores it beside the head's adapter
    if head is not None and _is_head_of(model, head):
        del stored[name]
    found_shapes = {name: array.shape for name, array in stored.items()}
    if not modules or (wrong := {name for name, _ in shapes.items() ^ found_shapes.items()}):
        what = listed(wrong) if modules else "it has no lora_A or lora_B"
        raise ValueError(f"cannot load {repository}: it does not fit the model's linear layers: {what}")

    adapted = LoraModel(model, lora)
    for layer, parts in _adapted(adapted).values():
        down, up = (np.zeros_like(to_whole(each.tensor.value)) for each in (layer.lora_A, layer.lora_B))
        for part, (rows, ranks) in _factors(layer, parts).items():
            down[0, 0, ranks] = stored[f"{PREFIX}{part.module}.lora_A.weight"]
            up[0, 0, rows] = part.factor(lora.rank).imported(stored[f"{PREFIX}{part.module}.lora_B.weight"])
        for parameter, values in (layer.lora_A, down), (layer.lora_B, up):
            parameter.tensor.set_value(from_whole(values, parameter.tensor.value))
    return adapted


def _is_head_of(model: BaseTransformer, stored: Array) -> bool:
    weight = model.fc.weight.tensor.value
    if stored.shape != model.hf_layout()[HEAD][0].shape:
        return False
    rounded = stored.astype(weight.spec.storage).astype(np.float32)
    return bool(np.array_equal(rounded, to_whole(weight)[0, 0, : len(stored)]))


def load_adapter(model: BaseTransformer, source: str | Path, revision: str | None = None) -> LoraModel:
    """Give `model` the LoRA adapters of a peft folder or Hugging Face name, in place. They stay trainable."""
    return with_adapter(model, Repository(source, revision))
