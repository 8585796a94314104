"""Tensors crossing to and from the real PyTorch, which installed libraries such as torchvision go on using."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ttml import DataType, Tensor
from ttml.torch import random
from ttml.torch._creation import is_foreign, tensor
from ttml.torch._deferred import import_deferring
from ttml.torch._sharing import copied_array
from ttml.torch._vision_models import copied
from ttml.torch.autograd import is_grad_enabled

# Not transforms.v2.functional, whose functions are the keys of a registry and so cannot be wrapped.
_TORCHVISION = (
    "datasets",
    "io.image",
    "utils",
    "transforms.functional",
    "transforms.transforms",
    "transforms.autoaugment",
    "transforms.v2",
)
_OURS = (Tensor, DataType)


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(convert, each) for each in value)
    return {key: _mapped(convert, each) for key, each in value.items()} if type(value) is dict else convert(value)


def adopted(value: Any) -> Any:
    """`value`, with ttml's tensors for any of the real PyTorch's in it."""
    return _mapped(lambda each: tensor(each) if is_foreign(each) else each, value)


def _has_ours(values: Iterable[Any]) -> bool:
    for each in values:  # noqa: SIM110 (a data set calls this several times for each item, and `any` is slower)
        if isinstance(each, _OURS) or (type(each) in (list, tuple) and _has_ours(each)):
            return True
    return False


def _lent(value: Any) -> Any:
    real = sys.modules["torch"]
    if isinstance(value, DataType):
        return real.int64 if value is DataType.INT32 else getattr(real, value.name.lower())
    return real.from_numpy(copied_array(value)) if isinstance(value, Tensor) else value


def _asked_by_user() -> bool:
    """Whether the caller's caller is the user's code, which expects ttml's tensors."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("torch.", "torchvision.", "ttml."))


def _crossing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A library's function that works on copies of ttml's tensors, and gives the user ttml's."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if _has_ours(args) or (keywords and _has_ours(keywords.values())):
            if is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in args) and is_transform:
                raise RuntimeError(f"{function.__qualname__}: no gradient passes through torchvision; detach() it")
            return adopted(function(*_mapped(_lent, args), **_mapped(_lent, keywords)))
        return adopted(function(*args, **keywords)) if _asked_by_user() else function(*args, **keywords)

    is_transform = function.__module__ != "torchvision.utils"
    vars(call)["takes_ttml"] = True
    return call


class _Adopted:
    """A data set's table of images or labels. It becomes ttml's tensor once the user looks at it, and may change it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, dataset: Any, owner: type) -> Any:
        if dataset is None or self.name not in vars(dataset):
            raise AttributeError(f"{owner.__name__} has no attribute {self.name!r}")
        if is_foreign(table := vars(dataset)[self.name]) and _asked_by_user():
            table = vars(dataset)[self.name] = tensor(table)
        return table

    def __set__(self, dataset: Any, table: Any) -> None:
        vars(dataset)[self.name] = table


def _open(owner: Any, name: str) -> None:
    if not hasattr(function := getattr(owner, name), "takes_ttml"):
        setattr(owner, name, _crossing(function))


def _building_on_ttml(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def call(*args: Any, **keywords: Any) -> Any:
        return copied(build(*args, **keywords)) if _asked_by_user() else build(*args, **keywords)

    return call


@functools.cache
def _open_classifiers() -> None:
    models = sys.modules["torchvision.models"]
    for name in (*models.list_models(models), "get_model"):
        build = getattr(models, name)
        for home in models, sys.modules[build.__module__]:
            setattr(home, name, _building_on_ttml(build))


@functools.cache
def _follow_seeds() -> None:
    """torchvision's augmentations and initial weights come from the real PyTorch's generator."""
    random.followers.add(seed := sys.modules["torch"].manual_seed)
    seed(random.initial_seed())


def load_torchvision() -> None:
    """Its models and ops import PyTorch's compiler, which takes 150 MB that most scripts never need."""
    import_deferring("torchvision", {"torchvision.models": _open_classifiers, "torchvision.ops": None})


def open_torchvision() -> None:
    """Let ttml's tensors cross into and out of torchvision's transforms, image utilities, data sets and classifiers."""
    if "torchvision.models" in sys.modules:
        _open_classifiers()
    _follow_seeds()
    base = sys.modules["torchvision.datasets"].VisionDataset
    base.data, base.targets = _Adopted("data"), _Adopted("targets")
    for module in filter(None, (sys.modules.get(f"torchvision.{name}") for name in _TORCHVISION)):
        for name, member in list(vars(module).items()):
            if name.startswith("_") or not str(getattr(member, "__module__", "")).startswith(module.__name__):
                continue
            if inspect.isfunction(member):
                _open(module, name)
            elif inspect.isclass(member) and issubclass(member, base):
                _open(member, "__getitem__")
            elif inspect.isclass(member) and any("__call__" in vars(each) for each in member.__mro__):
                _open(member, "__call__")
                if "__init__" in vars(member):
                    _open(member, "__init__")


def open_einops() -> None:
    """einops finds the backend for a tensor among the subclasses of its own."""
    if not _einops_backends:

        def start(backend: Any) -> None:
            backend.torch = sys.modules["ttml.torch"]

        members = {"framework_name": "ttml.torch", "__init__": start}
        _einops_backends.append(type("TtmlBackend", (sys.modules["einops._backends"].TorchBackend,), members))


_einops_backends: list[type] = []
