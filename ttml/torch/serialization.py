"""`save` and `load`. The file is safetensors, and its metadata holds the nesting as JSON. Nothing is unpickled."""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ttml.core.tensor_files import checksum, write_safetensors
from ttml.device.numerics.dtypes import NUMPY_BFLOAT16, Array
from ttml.torch import _nesting
from ttml.torch._devices import check_device
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

FORMAT_VERSION = "1"
PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # of PyTorch's two formats

_safe: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Name classes and functions that `load` may put into what it returns."""
    _safe.extend(safe_globals)


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for a `with` block."""
    added = list(safe_globals)
    _safe.extend(added)
    try:
        yield
    finally:
        for each in added:
            _safe.remove(each)


def save(obj: Any, f: Any, *_: Any, **__: Any) -> None:
    """Write tensors, arrays, modules and plain values, nested in any way, to a path or an open binary file.

    A state dict's tensors keep their names, so any reader of safetensors opens it. The options of pickle mean nothing.
    """
    arrays: dict[str, Array] = {}
    nesting = json.dumps(_nesting.Encoder(arrays).encode(obj, ""))
    metadata = {"format": "pt", "ttml_version": FORMAT_VERSION, "ttml_nesting": nesting}
    metadata["ttml_checksum"] = _checksum(arrays, nesting)
    if not isinstance(f, str | os.PathLike):
        f.write(safetensors.numpy.save(arrays, metadata))
    elif (path := Path(f).expanduser()).exists() and not path.is_file():  # a pipe or a device is not to be replaced
        path.write_bytes(safetensors.numpy.save(arrays, metadata))
    else:
        write_safetensors(path.resolve(), arrays, metadata)


def _checksum(arrays: dict[str, Array], nesting: str) -> str:
    return str(zlib.crc32(json.dumps([nesting, {key: checksum(arrays[key]) for key in sorted(arrays)}]).encode()))


def load(f: Any, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors.

    An object needs its class among the safe globals or, with `weights_only=False`, in a module that is imported
    already. It is given its attributes without a call to `__init__`.
    """
    if not callable(map_location) and not isinstance(map_location, dict):
        check_device(map_location)
    data = Path(f).expanduser().read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    name = getattr(f, "name", "the file") if hasattr(f, "read") else f
    if data.startswith(PICKLE_STARTS) and data[8:9] != b"{":
        raise ValueError(
            f"load: {name} is a pickle from PyTorch, which ttml never opens; "
            "in PyTorch, write its tensors with safetensors.torch.save_file"
        )
    try:
        arrays = {key: _array(**entry) for key, entry in safetensors.deserialize(data)}  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"load: {name} is cut short or is not a safetensors file ({error})") from None
    (length,) = struct.unpack_from("<Q", data)
    metadata = json.loads(data[8 : 8 + length]).get("__metadata__") or {}
    if metadata.get("ttml_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"load: {name} has format version {metadata['ttml_version']}; upgrade ttml")
    if "ttml_checksum" in metadata and metadata["ttml_checksum"] != _checksum(arrays, metadata.get("ttml_nesting", "")):
        raise ValueError(f"load: {name} is damaged: it is not what was saved; use an earlier file, or another copy")
    decoder = _nesting.Decoder(arrays, _safe, trusting=weights_only is False)
    if "ttml_nesting" in metadata:
        return decoder.decode(json.loads(metadata["ttml_nesting"]))
    return {key: decoder.tensor(key) for key in sorted(arrays)}


def _array(dtype: str, shape: list[int], data: bytearray) -> Array:
    """safetensors' own reader for NumPy has no bfloat16."""
    special = {"BF16": NUMPY_BFLOAT16, "BOOL": np.dtype(bool)}
    if dtype not in special and not (dtype[0] in "FIU" and dtype[1:].isdecimal()):
        raise ValueError(f"load: the file has a tensor of dtype {dtype}, which ttml lacks; convert it to float32")
    return np.frombuffer(data, special.get(dtype) or f"<{dtype[0].lower()}{int(dtype[1:]) // 8}").reshape(shape)
