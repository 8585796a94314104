"""Functions that a module calls around its forward and backward passes, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ttml.autograd import Tensor
from ttml.autograd.hooks import HookHandle, check_hooked
from ttml.autograd.recording import intercept, needs_grad
from ttml.ops.creation import zeros

Hook = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


@dataclass
class _Hooks:
    before: dict[object, tuple[Hook, bool]] = field(default_factory=dict)  # each with whether it takes keywords
    after: dict[object, tuple[Hook, bool, bool]] = field(default_factory=dict)  # and whether it is always called
    before_backward: dict[object, Hook] = field(default_factory=dict)
    after_backward: dict[object, Hook] = field(default_factory=dict)


class Hookable:
    """A module's hooks. Each `register_` method returns a handle, whose `remove()` takes the hook away."""

    _registered_hooks: _Hooks | None = None

    def _own_hooks(self) -> _Hooks:
        hooks: _Hooks = vars(self).setdefault("_registered_hooks", _Hooks())
        return hooks

    def register_forward_pre_hook(self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False) -> HookHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, takes the place of `args`.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return HookHandle(self._own_hooks().before, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, is the new output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs after an error too.
        """
        return HookHandle(self._own_hooks().after, (hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_output)` when backward reaches the module. It may return a new tuple of those."""
        return HookHandle(self._own_hooks().before_backward, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_input, grad_output)` when backward leaves it. It may return a new `grad_input`.

        Both are tuples, for the positional arguments and the results, with None for what is no Tensor or is unused.
        """
        return HookHandle(self._own_hooks().after_backward, hook, prepend)

    def _call_hooked(self, forward: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks, output = self._own_hooks(), None
        waiting = list(hooks.after.values())
        try:
            for hook, with_kwargs in list(hooks.before.values()):
                if (changed := hook(self, args, kwargs) if with_kwargs else hook(self, args)) is not None:
                    args, kwargs = changed if with_kwargs else (_as_tuple(changed), kwargs)
            backward = _BackwardHooks(self, hooks) if hooks.before_backward or hooks.after_backward else None
            args = backward.watch_inputs(args) if backward else args
            output = forward(*args, **kwargs)
            while waiting:
                hook, with_kwargs, _ = waiting.pop(0)
                if (changed := hook(self, args, *[kwargs] * with_kwargs, output)) is not None:
                    output = changed
        except Exception:
            for hook, with_kwargs, always_call in waiting:
                if always_call:
                    hook(self, args, *[kwargs] * with_kwargs, output)
            raise
        return backward.watch_outputs(output) if backward else output


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


class _BackwardHooks:
    """Catches the gradients of one call, at its results and then at its arguments."""

    def __init__(self, module: Hookable, hooks: _Hooks) -> None:
        self.module, self.name = module, type(module).__name__
        self.before, self.after = list(hooks.before_backward.values()), list(hooks.after_backward.values())
        self.grad_output: Gradients | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.specs = [each.value.spec if isinstance(each, Tensor) else None for each in args]
        self.has_gradients = any(map(needs_grad, args))
        return self._watch(args, self._leave)

    def watch_outputs(self, output: Any) -> Any:
        if not isinstance(output, Tensor | tuple):
            raise TypeError(f"{self.name} returned a {type(output).__name__}; backward hooks need a Tensor or a tuple")
        watched = self._watch(_as_tuple(output), self._enter)
        return watched[0] if isinstance(output, Tensor) else getattr(output, "_make", tuple)(watched)

    def _watch(self, values: tuple[Any, ...], function: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
        places, count = [place for place, each in enumerate(values) if needs_grad(each)], len(values)

        def on_gradients(grads: Sequence[Tensor | None]) -> list[Tensor | None]:
            changed = function(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
            return [changed[place] for place in places]

        watched = dict(zip(places, intercept(self.name, [values[at] for at in places], on_gradients), strict=True))
        return tuple(watched.get(place, each) for place, each in enumerate(values))

    def _enter(self, grads: Gradients) -> Gradients:
        for hook in self.before:
            grads = self._changed(grads, hook(self.module, grads))
        self.grad_output = grads
        if not self.has_gradients:  # so backward will never come to the arguments
            self._leave((None,) * len(self.specs))
        return grads

    def _leave(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        if self.has_gradients:  # then PyTorch gives every Tensor one
            pairs = zip(grads, self.specs, strict=True)
            grads = tuple(zeros(spec.shape, dtype=spec.dtype) if spec and g is None else g for g, spec in pairs)
        for hook in () if grad_output is None else self.after:  # a second derivative may not pass the results
            grads = self._changed(grads, hook(self.module, grads, grad_output))
        return grads

    def _changed(self, grads: Gradients, returned: Any) -> Gradients:
        if returned is None:
            return grads
        source = f"a backward hook of {self.name}"
        if not isinstance(returned, tuple | list) or len(returned) != len(grads):
            raise ValueError(f"{source} must return None, or a tuple of {len(grads)} gradients")
        pairs = zip(grads, returned, strict=True)
        return tuple(new if old is None or new is None else check_hooked(source, old, new) for old, new in pairs)
