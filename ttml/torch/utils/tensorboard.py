"""TensorBoard's writer, taking ttml's tensors. It is tensorboardX's, or without that the real PyTorch's."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from ttml import Tensor
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


def _imported_without_torch(name: str) -> Any:
    """tensorboardX would spend seconds and hundreds of megabytes on importing PyTorch, only to name a type."""
    if "torch" in sys.modules:
        return importlib.import_module(name)
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules["torch"]


def _installed_writer() -> Any:
    if importlib.util.find_spec("tensorboardX"):
        return _imported_without_torch("tensorboardX").SummaryWriter
    if importlib.util.find_spec("torch") and importlib.util.find_spec("tensorboard"):
        return importlib.import_module("torch.utils.tensorboard").SummaryWriter
    raise ModuleNotFoundError("SummaryWriter needs tensorboardX, which the [plot] extra installs", name="tensorboardX")


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_host(each) for key, each in value.items()}
    return value.numpy() if isinstance(value, Tensor) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def add(*args: Any, **keywords: Any) -> Any:
        return method(*map(_on_host, args), **_on_host(keywords))

    return add


_Writer = _installed_writer()
_members: dict[str, Any] = {
    name: _taking_tensors(getattr(_Writer, name)) for name in dir(_Writer) if name.startswith("add_")
}
if not hasattr(_Writer, "get_logdir"):  # tensorboardX spells it `logdir`
    _members |= {"log_dir": property(lambda writer: writer.logdir), "get_logdir": lambda writer: writer.logdir}
SummaryWriter = type("SummaryWriter", (_Writer,), _members)
