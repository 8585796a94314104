"""From sizes under the names of tt-train's YAML files to a model's own config."""

import dataclasses
import typing
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar

from ttml.device.tensor.layout import round_up

Config = TypeVar("Config")

_FIELDS = {  # what the models' configs call each key; any other field has its key's name
    "embedding_dim": ("n_embd", "hidden_size", "dim"),
    "intermediate_dim": ("intermediate_size",),
    "num_blocks": ("n_layer", "num_hidden_layers", "n_layers"),
    "num_heads": ("n_head", "num_attention_heads", "n_heads"),
    "num_groups": ("num_key_value_heads",),
    "max_sequence_length": ("block_size", "max_position_embeddings", "max_seq_len"),
    "dropout_prob": ("dropout", "attention_dropout", "mlp_dropout"),
    "theta": ("rope_theta",),
    "bias": ("linear_bias",),
}
_KEYS = {field: key for key, fields in _FIELDS.items() for field in fields}


def keys_of(config_type: type) -> dict[str, Any]:
    """The keys that a config is made from, with their types."""
    types = typing.get_type_hints(config_type)
    return {_KEYS.get(field.name, field.name): types[field.name] for field in dataclasses.fields(config_type)}


def config_from(config_type: type[Config], sizes: Any) -> Config:
    """`sizes` is a mapping or a builder's dataclass. A key that is absent or None leaves its field's default."""
    if not isinstance(sizes, Mapping):
        sizes = {field.name: getattr(sizes, field.name) for field in dataclasses.fields(sizes)}
    types, values = keys_of(config_type), {}
    for field in dataclasses.fields(config_type):  # type: ignore[arg-type]
        kind, value = types[key := _KEYS.get(field.name, field.name)], sizes.get(key)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind) and not isinstance(value, kind):
            value = config_from(kind, {**(value or {}), **sizes})  # the builders have its keys beside the others
        elif value is None and field.default is not None:
            value = _scaled_default(key, sizes)
        elif hasattr(kind, "from_string") and isinstance(value, str):
            value = kind.from_string(value)
        elif kind is str and isinstance(value, Enum):
            value = value.value
        if value is not None:
            values[field.name] = value
    return config_type(**values)


def _scaled_default(key: str, sizes: Mapping[str, Any]) -> int | None:
    """A config's own default for these suits only its default width."""
    if key == "head_dim":
        return int(sizes["embedding_dim"] // sizes["num_heads"])
    return round_up(8 * sizes["embedding_dim"] // 3, 256) if key in ("intermediate_dim", "inter_dim") else None
