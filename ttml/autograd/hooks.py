"""What the hooks of tensors and of modules share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from ttml.autograd.tensor import Tensor


class HookHandle:
    """Adds a hook to a table of them. `remove()`, or the end of a `with` block, takes it out again."""

    def __init__(self, hooks: dict[object, Any], hook: Any, prepend: bool = False) -> None:
        self._hooks, self._key = hooks, object()
        later = {key: hooks.pop(key) for key in list(hooks)} if prepend else {}
        hooks.update({self._key: hook} | later)

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def check_hooked(source: str, given: Tensor, returned: Any) -> Tensor:
    """The gradient after a hook that was `given` one: what it returned, which must be alike, or else the same."""
    if returned is None:
        return given
    if not isinstance(returned, type(given)):
        raise TypeError(f"{source} returned a {type(returned).__name__}; return a Tensor, or None to keep the gradient")
    if returned.shape != given.shape:
        raise ValueError(f"{source} returned shape {returned.shape} for a gradient of shape {given.shape}")
    return returned.to(given.dtype)
