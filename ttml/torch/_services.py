"""Parts of PyTorch that scripts import at the top, and use only when asked to or not for their results."""

import multiprocessing as _multiprocessing
import re
from typing import Any

from ttml.torch._names import namespace, unsupported


class _Version(str):
    """It compares by its numbers, with text or a tuple, so that 2.13 is above 2.3."""

    def _beside(self, other: Any) -> tuple[list[int], list[int]]:
        mine, theirs = ([*map(int, re.findall(r"\d+", str(each))), 0, 0][:3] for each in (self, other))
        return mine, theirs

    def __lt__(self, other: Any) -> bool:
        return list.__lt__(*self._beside(other))

    def __gt__(self, other: Any) -> bool:
        return list.__gt__(*self._beside(other))

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other


def _as_it_is(function: Any = None, **options: Any) -> Any:
    """A decorator that only informs a compiler, with or without options."""
    return _as_it_is if function is None else function


__version__ = _Version("2.13.0")  # of the PyTorch that ttml.torch follows
version = namespace("version", cuda=None, hip=None, __version__=__version__)

compiler = namespace("compiler", disable=_as_it_is, is_compiling=lambda: False)
jit = namespace(
    "jit",
    **dict.fromkeys(("script", "export", "ignore", "unused"), _as_it_is),
    **dict.fromkeys(("is_scripting", "is_tracing"), lambda: False),
)
multiprocessing = namespace(
    "multiprocessing", **{name: getattr(_multiprocessing, name) for name in _multiprocessing.__all__}
)

_COLLECTIVES = "init_process_group", "destroy_process_group", "all_reduce", "barrier", "get_rank", "get_world_size"
distributed = namespace(
    "distributed",
    **dict.fromkeys(("is_available", "is_initialized"), lambda: False),
    **{name: unsupported(f"distributed.{name}", "run under mpiexec, and see ttml.mpi") for name in _COLLECTIVES},
)
onnx = namespace("onnx", export=unsupported("onnx.export", "save the state_dict, and export it from PyTorch"))

_from_url = unsupported("hub", "its files are pickles; use safetensors with torch.load")
hub = namespace("hub", load=_from_url, load_state_dict_from_url=_from_url)
model_zoo = namespace("utils.model_zoo", load_url=_from_url)
