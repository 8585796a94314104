"""Refusing the settings of a Hugging Face config that would make its model compute something that ours does not."""

from collections.abc import Mapping, Sequence
from typing import Any


def require(hf_config: Mapping[str, Any], **supported: Sequence[object]) -> None:
    """Each key must be absent, None or one of its `supported` values."""
    for key, values in supported.items():
        if hf_config.get(key) is not None and hf_config[key] not in values:
            ways = " or ".join(map(repr, values)) or "models without it"
            raise ValueError(f"{key} is {hf_config[key]!r}, and ttml computes only {ways}")


def require_causal_attention(hf_config: Mapping[str, Any], context: int) -> None:
    """Every token must see all those before it. `transformers` reads these keys for any architecture."""
    require(hf_config, is_causal=[True], use_sliding_window=[False])
    for kind in hf_config.get("layer_types") or ():
        require({"layer_types": kind}, layer_types=["full_attention"])
    for key in "attention_chunk_size", "sliding_window":
        if (hf_config.get(key) or context) < context:
            raise ValueError(f"{key} is {hf_config[key]}, and ttml computes only attention over the whole context")
