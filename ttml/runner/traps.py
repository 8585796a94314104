"""What tt-train silently gets wrong. Each check takes the result and the arguments of a call, and may complain."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from ttml import init
from ttml.autograd import AutoContext, Tensor, function
from ttml.core import distributed
from ttml.datasets import hf_dataloader
from ttml.device.numerics.dtypes import BFLOAT16
from ttml.device.ops import unrounded
from ttml.models.deepseek import transformer as deepseek
from ttml.modules import AbstractModuleBase
from ttml.modules.parameter import Holder
from ttml.ops import losses, random
from ttml.optimizers import SGD, AdamW
from ttml.optimizers.fused import FusedOptimizer
from ttml.trainers import SFTTrainer

LONG_SUM = 32  # terms, after which a bfloat16 sum is about 1% off

Check = Callable[..., str | None]


def _unused_backward(recorded: bool, custom: type[function.Function], *_: Any) -> str | None:
    if not (recorded and function.has_backward(custom)):
        return None
    return f"tt-train ignores {custom.__name__}.backward, as forward recorded ops; compute on get_value()"


def _bare_tensor(_: None, module: Any, name: str, tensor: Tensor) -> str | None:
    if not tensor.dtype.is_floating_point:
        return None
    return f"tt-train trains the bare Tensor assigned to {name}; say which is meant, with Parameter or Buffer"


def _set_on_holder(_: None, holder: Holder, name: str, value: Any) -> str | None:
    if name not in ("requires_grad", "data", "grad"):
        return None
    return f"setting {name} on a {type(holder).__name__} does nothing in tt-train; go through its .tensor"


def _missed_steps(_: None, optimizer: FusedOptimizer, *__: Any) -> str | None:
    own, shared = optimizer.parameter_steps(), optimizer.get_steps()
    counts = isinstance(optimizer, AdamW) or (
        isinstance(optimizer, SGD) and any(optimizer.get_group_options("dampening"))
    )
    late = [name for name, step in own.items() if 0 < step < shared] if counts else []
    return f"{late[0]} has missed steps, and tt-train's one step count gives it wrong updates" if late else None


def _fans(fans: dict[str, int], shape: tuple[int, ...], *_: Any) -> str | None:
    if len(shape) <= 2 or shape[0] != 1 or (len(shape) == 4 and shape[1] == 1):
        return None
    return f"tt-train drops the leading ones of shape {list(shape)} before it takes the fans"


def _unseeded(_: int, op: str, dtype: Any, seed: int | None = None) -> str | None:
    if seed is not None or AutoContext.get_instance().is_seeded:
        return None
    return f"without set_seed, tt-train's {op} draws the same numbers in every run"


def _mode_in_a_thread(*_: Any) -> str | None:
    is_main = threading.current_thread() is threading.main_thread()
    return None if is_main else "in tt-train the gradient mode is shared by all threads"


def _no_parallelism_context(_: None, parameters: Any, cluster_axes: Any = None, *__: Any) -> str | None:
    mesh, context = distributed.maybe_mesh(), AutoContext.get_instance()
    if cluster_axes is not None or not (mesh and mesh.axes(None)) or context.is_parallelism_context_initialized():
        return None
    return "tt-train's synchronize_gradients does nothing here; call initialize_parallelism_context first"


def _split_logits(whole: Tensor, given: Tensor, *_: Any) -> str | None:
    if whole is given:
        return None
    return "tt-train takes each chip's run of these logits for all of them; use vocab_parallel_cross_entropy_loss"


def _unread_mask(stricter: Any, *_: Any) -> str | None:
    return None if stricter is None else "tt-train's DeepSeek ignores the mask, so it attends to what this one hides"


def _unshifted(pairs: list[tuple[Any, Any]], *_: Any) -> str | None:
    is_shifted = any(len(labels) < len(inputs) for inputs, labels in pairs)
    return (
        "these labels repeat their inputs; tt-train does not shift them, so it learns to copy" if is_shifted else None
    )


def _uneven_batches(shares: list[float], *_: Any) -> str | None:
    if len(set(shares)) == 1:
        return None
    return "tt-train weighs a step's micro-batches alike, though they have different numbers of labels, or none"


def _long_sums() -> Check:
    terms: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def check(total: Any, before: Any, _: Any) -> str | None:
        terms[total] = terms.get(before, 1) + 1
        if terms[total] <= LONG_SUM or total.dtype is not BFLOAT16:
            return None
        return f"tt-train adds gradients in bfloat16, which loses much of a sum of over {LONG_SUM}; use fewer batches"

    return check


def checks() -> list[tuple[Any, str, Check]]:
    """Where to look, as an owner and the name of its function, and the check to make after each call."""
    return [
        (function, "made_by_ops", _unused_backward),
        (AbstractModuleBase, "_train_bare", _bare_tensor),
        (Holder, "__setattr__", _set_on_holder),
        (FusedOptimizer, "_step", _missed_steps),
        (init, "_fans", _fans),
        (random, "seed_of", _unseeded),
        (AutoContext, "set_gradient_mode", _mode_in_a_thread),
        (distributed, "synchronize_gradients", _no_parallelism_context),
        (losses, "_with_every_class", _split_logits),
        (deepseek, "stricter_than_causal", _unread_mask),
        (hf_dataloader, "_shifted", _unshifted),
        (SFTTrainer, "_shares", _uneven_batches),
        (unrounded, "accumulate", _long_sums()),
    ]
