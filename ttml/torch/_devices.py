"""Devices. There is one, which programs call "cpu"; the accelerators' namespaces say that none is present."""

from contextlib import nullcontext
from typing import Any, NoReturn, Self

from ttml.torch._names import namespace


class device(str):
    """As in PyTorch any device may be named, and putting a tensor there is what fails.

    It is text, so that the real PyTorch's tensors, which libraries hand out, take it too.
    """

    def __new__(cls, type: Any, index: int | None = None) -> Self:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        return super().__new__(cls, name if index is None else f"{name}:{index}")

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(self.partition(":")[2]) if ":" in self else None

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


CPU = device("cpu")


def check_device(where: Any) -> None:
    if where is not None and where != "cpu" and device(where).type != "cpu":
        no_accelerator(name=str(device(where)))


def no_accelerator(*_: Any, name: str = "cuda", **__: Any) -> NoReturn:
    raise RuntimeError(
        f"ttml has no {name!r} device; use 'cpu', which is its simulated card (scripts often take --device=cpu)"
    )


def nothing(*_: Any, **__: Any) -> None:
    """Stands for a call that tunes or waits for hardware, and changes no result."""


def without_effect(*_: Any, **__: Any) -> Any:
    """`nothing`, for a `with` block."""
    return nullcontext()


def _absent(*_: Any, **__: Any) -> bool:
    return False


def _accelerator(path: str, **members: Any) -> Any:
    idle: tuple[str, ...] = "manual_seed", "manual_seed_all", "synchronize", "empty_cache", "reset_peak_memory_stats"
    idle += "get_rng_state", "get_rng_state_all", "set_rng_state", "set_rng_state_all"
    counts = "device_count", "memory_allocated", "max_memory_allocated", "memory_reserved"
    needy = "set_device", "current_device", "get_device_name", "get_device_properties", "get_device_capability"
    return namespace(
        path,
        is_available=_absent,
        is_bf16_supported=_absent,
        **dict.fromkeys(idle, nothing),
        **dict.fromkeys(counts, lambda device=None: 0),
        **dict.fromkeys(needy, no_accelerator),
        **members,
    )


def _backend(name: str, **flags: Any) -> Any:
    return namespace(f"backends.{name}", is_available=_absent, is_built=_absent, flags=without_effect, **flags)


def _selecting(device: Any) -> Any:
    """`with cuda.device(index)`, for which None or a negative index selects nothing."""
    return nullcontext() if device is None or (isinstance(device, int) and device < 0) else no_accelerator()


cuda = _accelerator("cuda", device=_selecting, FloatTensor=no_accelerator, LongTensor=no_accelerator)
mps, xpu = _accelerator("mps"), _accelerator("xpu")
accelerator = _accelerator("accelerator", current_accelerator=nothing)
backends = namespace(
    "backends",
    cuda=_backend("cuda", matmul=namespace("backends.cuda.matmul", allow_tf32=False)),
    cudnn=_backend("cudnn", enabled=True, benchmark=False, deterministic=False, allow_tf32=True, version=nothing),
    mkldnn=_backend("mkldnn", enabled=True),
    mps=_backend("mps"),
)
