"""Arguments that ttml takes and tt-train refuses. Each rule takes a call's arguments and gives a complaint, or None."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd import Tensor
from ttml.device.card.program import whole_tiles
from ttml.ops import ReduceType

Rule = Callable[..., str | None]


def _whole_tiles(what: str, size: int) -> str | None:
    return next(iter(whole_tiles(what, size)), None)


def _embedding(ids: Tensor, *_: Any) -> str | None:
    if ids.get_rank() != 4 or ids.dtype is not device.DataType.UINT32:
        return f"token ids must be UINT32 [B, 1, 1, S], not {ids.dtype.name} {ids.shape()}"
    return None


def _no_sum(prediction: Tensor, target: Tensor, reduce: ReduceType, *_: Any) -> str | None:
    return "reduce must be MEAN or NONE" if ReduceType(reduce) is ReduceType.SUM else None


def _operands(*right: type) -> Rule:
    def rule(a: Any, b: Any, *_: Any) -> str | None:
        taken = isinstance(a, Tensor) and isinstance(b, (Tensor, *right))
        return None if taken else f"tt-train has no form for ({type(a).__name__}, {type(b).__name__})"

    return rule


def _llama(config: Any, *_: Any) -> str | None:
    if config.head_size * config.num_attention_heads != config.hidden_size:
        return f"the head size is {config.head_size}, and tt-train's is always the hidden size over the heads"
    context = _whole_tiles("context length", config.max_position_embeddings)
    return _whole_tiles("hidden size", config.hidden_size) or context


def _whole_context(model: Any, ids: Tensor, *_: Any) -> str | None:
    length, context = ids.shape[-1], model.context_length
    return None if length == context else f"{length} tokens must be padded to the block_size of {context}"


def _not_a_path(config: Any, *_: Any) -> str | None:
    return None if isinstance(config, dict) else "given a path, tt-train takes its defaults; pass load_config(path)"


def _at_the_end(modules: Any, index: int, *_: Any) -> str | None:
    return None if index >= len(modules) - 1 else "tt-train inserts only at the end"


ON_ANY_CALL: dict[str, Rule] = {
    "ttml.ops.embedding.embedding": _embedding,
    "ttml.models.llama.Llama": _llama,
    "ttml.models.nanogpt.NanoGPT.forward": _whole_context,
}
"""tt-train's own checks, which hold inside ttml's modules and models too. The card's are `Program.limits`."""

ON_DIRECT_CALL: dict[str, Rule] = {
    "ttml.ops.loss.cross_entropy_loss": _no_sum,
    "ttml.ops.reshape.reshape": lambda tensor, shape, *_: "a size cannot be -1" if -1 in shape else None,
    "ttml.ops.binary.add": _operands(device.Tensor),
    "ttml.ops.binary.sub": _operands(),
    "ttml.ops.binary.mul": _operands(Real),
    "ttml.ops.binary.div": _operands(),
    "ttml.ops.binary.min": _operands(),
    "ttml.ops.binary.max": _operands(),
    "ttml.autograd.Tensor.__add__": _operands(device.Tensor),
    "ttml.autograd.Tensor.__sub__": _operands(),
    "ttml.autograd.Tensor.__mul__": _operands(Real),
    "ttml.modules.ModuleList.insert": _at_the_end,
    **{f"ttml.common.config.{kind}Config": _not_a_path for kind in ("Training", "Device", "Transformer")},
}

TENSOR_ARGUMENTS = {
    "tensor",
    "input",
    "x",
    "weight",
    "gamma",
    "prediction",
    "target",
    "query",
    "key",
    "value",
    "logits",
}
TENSOR_ARGUMENTS |= {"qkv", "qs", "kvs", "w1", "w2", "w3"}


def has_rules(path: str) -> bool:
    return path.startswith("ttml.ops.") or path in ON_ANY_CALL or path in ON_DIRECT_CALL


def problem(path: str, named: dict[str, Any], positional: tuple[Any, ...], direct: bool) -> str | None:
    """Why tt-train would refuse this call, if it would. `direct` is whether the script made it itself."""
    for name, value in named.items():
        if isinstance(value, np.ndarray) or (name in TENSOR_ARGUMENTS and not isinstance(value, Tensor)):
            return f"{name} must be an autograd Tensor, not a {type(value).__module__}.{type(value).__name__}"
    rule = (ON_DIRECT_CALL.get(path) if direct else None) or ON_ANY_CALL.get(path)
    return rule(*positional) if rule else None
