"""`torch.autograd`: gradient modes, and Functions with PyTorch's calling rules."""

from collections.abc import Callable
from typing import Any

import ttml
from ttml import Tensor
from ttml.autograd import AutoContext, FunctionContext, GradMode
from ttml.autograd.functional import backward as backward
from ttml.autograd.graph import thread
from ttml.device.runtime.context import current_device
from ttml.torch._names import lacking, namespace, require_defaults

__getattr__ = lacking(__name__)

_context = AutoContext.get_instance()
current_device.ledger.stop_keeping_stale_graphs()

no_grad, enable_grad, detect_anomaly = ttml.no_grad, ttml.enable_grad, ttml.autograd.detect_anomaly
gradcheck, gradgradcheck = ttml.autograd.gradcheck, ttml.autograd.gradgradcheck


def is_grad_enabled() -> bool:
    return _context.get_gradient_mode() is GradMode.ENABLED


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, as a `with` block or a decorator."""
    return no_grad(mode) if callable(mode) else no_grad() if mode else enable_grad()


class set_grad_enabled:
    """Sets the mode at once. As a `with` block or a decorator, it then restores the earlier one."""

    def __init__(self, mode: bool) -> None:
        self._mode, self._before = mode, _context.get_gradient_mode()
        _context.set_gradient_mode(GradMode.ENABLED if mode else GradMode.DISABLED)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _context.set_gradient_mode(self._before)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return (enable_grad if self._mode else no_grad)()(function)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    require_defaults("grad", is_grads_batched=is_grads_batched)
    options = retain_graph, create_graph, bool(allow_unused or materialize_grads)
    return ttml.autograd.grad(outputs, inputs, grad_outputs, *options, materialize_grads=materialize_grads)


class set_detect_anomaly:
    """Sets the mode at once. As a `with` block, it then restores the earlier one."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before, thread.detecting = thread.detecting, mode

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        thread.detecting = self._before


class _VariableType(type):
    def __call__(cls, data: Any, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        return ttml.detach(data).requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(x)` is `x.detach()`, as older scripts write it."""


class FunctionCtx(FunctionContext):
    """What `forward` keeps for `backward`. `needs_input_grad` has an entry for every argument."""

    non_differentiable: tuple[Tensor, ...] = ()

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self.non_differentiable = outputs


class Function:
    """Subclass with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply(*args)`.

    Both work on Tensors, and `backward` returns a gradient, or None, for every argument. With a static
    `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        def forward(outer: Any, ctx: FunctionCtx, *args: Any) -> Any:
            outer.ctx, outer.are_tensors = ctx, [isinstance(each, Tensor) for each in args]
            output = cls._forward(ctx, args)
            outer._saved = ctx._saved  # so that a saved result takes its place in the graph
            return output

        def backward(outer: Any, *grads: Any) -> list[Any]:
            return cls._backward(outer.ctx, grads, outer.are_tensors)

        rules = {"forward": staticmethod(forward), "backward": staticmethod(backward), "differentiable": True}
        cls._adapter = type(cls.__name__, (ttml.autograd.Function,), rules)

    _adapter: Any

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(isinstance(each, Tensor) and each.requires_grad for each in args)
        results = cls._adapter.apply(ctx, *args)
        for number in vars(ctx).pop("_constant_results"):
            (results[number] if isinstance(results, tuple) else results).requires_grad = False
        return results

    @classmethod
    def _forward(cls, ctx: FunctionCtx, args: tuple[Any, ...]) -> Any:
        with no_grad():
            if hasattr(cls, "setup_context"):
                cls.setup_context(ctx, args, output := cls.forward(*args))
            else:
                output = cls.forward(ctx, *args)
        constant = set(map(id, ctx.non_differentiable))
        outputs = output if isinstance(output, tuple) else [output]
        vars(ctx)["_constant_results"] = [number for number, each in enumerate(outputs) if id(each) in constant]
        return output

    @classmethod
    def _backward(cls, ctx: FunctionCtx, grads: tuple[Any, ...], are_tensors: list[bool]) -> list[Any]:
        returned = cls.backward(ctx, *grads)
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(gradients) < len(are_tensors) or any(each is not None for each in gradients[len(are_tensors) :]):
            raise RuntimeError(
                f"{cls.__name__}.backward returned {len(gradients)} gradients; "
                f"give one, or None, for each of forward's {len(are_tensors)} arguments"
            )
        return [each for each, is_tensor in zip(gradients, are_tensors, strict=False) if is_tensor]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a Function's `backward` as having no derivative of its own."""

    def checked(ctx: FunctionCtx, *grads: Any) -> Any:
        if is_grad_enabled():
            raise RuntimeError(f"{backward.__qualname__} is once_differentiable, so it cannot take create_graph=True")
        return backward(ctx, *grads)

    return checked


function = namespace(
    "autograd.function", Function=Function, FunctionCtx=FunctionCtx, once_differentiable=once_differentiable
)
functional = namespace(
    "autograd.functional",
    **{name: getattr(ttml.autograd, name) for name in ("hessian", "hvp", "jacobian", "jvp", "vhp", "vjp")},
)
variable = namespace("autograd.variable", Variable=Variable)
