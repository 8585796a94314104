"""Running part of a model without keeping its activations."""

from collections.abc import Callable
from typing import Any

import ttml
from ttml import Tensor
from ttml.autograd.context import repeating
from ttml.torch._names import lacking
from ttml.torch.amp import autocast, is_autocast_enabled
from ttml.torch.autograd import Function, backward, is_grad_enabled, once_differentiable

__getattr__ = lacking(__name__)


class _Recompute(Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], anchor: Tensor, *args: Any) -> Any:
        ctx.run, ctx.args = run, [each.clone() if isinstance(each, Tensor) else each for each in args]
        ctx.seeds, ctx.autocast = [], is_autocast_enabled("cpu")
        with repeating(ctx.seeds):
            return run(*args)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        needs = zip(ctx.args, ctx.needs_input_grad[2:], strict=True)
        args = [each.clone().requires_grad_() if needed else each for each, needed in needs]
        with ttml.enable_grad(), repeating(ctx.seeds), autocast("cpu", enabled=ctx.autocast):
            result = ctx.run(*args)
        pairs = zip(result if isinstance(result, tuple) else [result], grads, strict=True)
        if recorded := [(each, grad) for each, grad in pairs if each.requires_grad]:
            backward(*zip(*recorded, strict=True))
        return None, None, *(getattr(each, "grad", None) for each in args)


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

    def run(*given: Any) -> Any:
        return function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    anchor = ttml.zeros((), requires_grad=True)  # so that parameters get their gradients when no input needs one
    return _Recompute.apply(run, anchor, *args, *kwargs.values())
