"""A model's architecture as JSON values, from which a run's model is built again."""

import dataclasses
import typing
from enum import Enum
from typing import Any

from ttml import init
from ttml.device import DataType
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel
from ttml.trainers.modelling import without_lora

KINDS: dict[str, tuple[Any, type]] = {
    "gpt2": (NanoGPT, NanoGPTConfig),
    "llama": (Llama, LlamaConfig),
    "mlp": (MultiLayerPerceptron, MultiLayerPerceptronParameters),
}


def describe(model: AbstractModuleBase) -> dict[str, Any]:
    plain: Any = without_lora(model)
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
