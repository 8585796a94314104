"""TensorBoard's writer, taking ttml's tensors. It is tensorboardX's, or without that the real PyTorch's."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from ttml import Tensor
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


def _installed_writer() -> Any:
    if importlib.util.find_spec("tensorboardX"):
        return importlib.import_module("tensorboardX").SummaryWriter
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
SummaryWriter = type(
    "SummaryWriter",
    (_Writer,),
    {name: _taking_tensors(getattr(_Writer, name)) for name in dir(_Writer) if name.startswith("add_")},
)
