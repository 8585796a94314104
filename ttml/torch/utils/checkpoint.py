"""Running part of a model without keeping its activations."""

from collections.abc import Callable
from typing import Any

from ttml.autograd.recompute import recomputed
from ttml.torch._names import lacking
from ttml.torch.amp import autocast, is_autocast_enabled
from ttml.torch.autograd import is_grad_enabled

__getattr__ = lacking(__name__)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, which gives a tensor or a tuple of them, and runs again in backward."""
    if not is_grad_enabled():
        return function(*args, **kwargs)
    enabled = is_autocast_enabled("cpu")
    return recomputed(function, args, kwargs, lambda: autocast("cpu", enabled=enabled))
