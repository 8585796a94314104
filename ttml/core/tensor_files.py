"""Writing safetensors files that open again, and whose damage can be found."""

import zlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ttml.core.files import replacing
from ttml.device.numerics.dtypes import Array


def write_safetensors(path: Path, arrays: dict[str, Array], metadata: dict[str, str]) -> None:
    """Replace `path` with a file that is known to open."""
    try:
        with replacing(path) as staged:
            save_file(arrays, staged, metadata)
            with safe_open(staged, "numpy"):  # some versions write a header that is too long for them to read
                pass
    except SafetensorError as error:
        raise OSError(f"could not write {path} ({error}); any earlier checkpoint there is whole") from None


def checksum(array: Array) -> int:
    described = zlib.crc32(f"{array.dtype.name} {list(array.shape)}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, described)
