"""Mixed precision: inside `autocast`, products run in bfloat16."""

import functools
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._devices import cuda
from ttml.torch._dtypes import checked_dtype
from ttml.torch._names import lacking, namespace

__getattr__ = lacking(__name__)


class _Mode(threading.local):
    enabled = False


_mode = _Mode()


class autocast(ContextDecorator):
    """As in PyTorch, autocast for a device that is not present does nothing."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        self._applies = device_type == "cpu"
        self._enabled = self._applies and enabled and checked_dtype(dtype) in (None, ttml.bfloat16)
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_mode.enabled)
        if self._applies:
            _mode.enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        _mode.enabled = self._before.pop()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type == "cpu" and _mode.enabled


def _narrowed(operand: Any) -> Any:
    return ttml.to(operand, ttml.bfloat16) if isinstance(operand, Tensor) and operand.dtype is ttml.float32 else operand


def autocasting(product: Callable[..., Any]) -> Callable[..., Any]:
    """`product`, with its float32 operands cast to bfloat16 inside `autocast`."""

    @functools.wraps(product)
    def call(*args: Any, **keywords: Any) -> Any:
        if _mode.enabled:
            return product(*map(_narrowed, args), **{name: _narrowed(each) for name, each in keywords.items()})
        return product(*args, **keywords)

    return call


class GradScaler:
    """Always disabled: bfloat16 has float32's range, so no gradient needs scaling."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **keywords: Any) -> Any:
        return optimizer.step(*args, **keywords)

    def update(self, new_scale: Any = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


def _namespace(device_type: str) -> Any:
    def of_device(enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> autocast:
        return autocast(device_type, dtype, enabled)

    return namespace(f"{device_type}.amp", autocast=of_device, GradScaler=GradScaler)


cuda.amp = _namespace("cuda")
cpu = namespace("cpu", amp=_namespace("cpu"), is_available=lambda: True)
