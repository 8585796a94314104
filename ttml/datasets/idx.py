"""Labelled images in MNIST's IDX format, and a generated stand-in for them."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ttml.datasets.dataloader import Batch, upload
from ttml.datasets.hf_dataloader import InMemoryDataloader
from ttml.device import DataType
from ttml.device.numerics.dtypes import Array

ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class LabelledImages(NamedTuple):
    images: Array  # float32 [N, height, width], from -0.5 to 0.5
    labels: Array  # uint32 [N]


def read_idx(path: str | Path) -> Array:
    """The array in an IDX file, which is gzipped if its name ends in `.gz`."""
    path = Path(path).expanduser()
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}): download it again") from None
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in ELEMENT_TYPES or len(data) < 4 + 4 * data[3]:
        raise ValueError(f"{path} is not an IDX file: it starts with {data[:4]!r}")
    dtype, start = np.dtype(ELEMENT_TYPES[data[2]]), 4 + 4 * data[3]
    shape = np.frombuffer(data[4:start], ">u4").tolist()
    expected = start + math.prod(shape) * dtype.itemsize
    if len(data) != expected:
        raise ValueError(f"{path} has {len(data)} bytes, but an IDX array of shape {shape} takes {expected}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def load_images(folder: str | Path | None = None) -> tuple[LabelledImages, LabelledImages]:
    """The training and test sets in a folder laid out as MNIST's is. With no folder, generated ones."""
    if folder is None:
        return generate_images(4096, seed=1), generate_images(1024, seed=2)
    folder = Path(folder).expanduser()
    return _read_set(folder, "train"), _read_set(folder, "t10k")


def generate_images(count: int, seed: int = 0) -> LabelledImages:
    """28x28 images of ten classes. Each is its class's blocky pattern, shifted a little, under noise."""
    patterns = np.random.default_rng(0).uniform(-0.2, 0.2, (10, 8, 8)).repeat(4, axis=1).repeat(4, axis=2)
    rng = np.random.default_rng(seed)
    labels, top, left = rng.integers(10, size=count), rng.integers(4, size=count), rng.integers(4, size=count)
    crops = np.lib.stride_tricks.sliding_window_view(patterns, (28, 28), axis=(1, 2))[labels, top, left]
    images = np.clip(crops + rng.normal(0, 0.3, crops.shape), -0.5, 0.5)
    return LabelledImages(images.astype(np.float32), labels.astype(np.uint32))


def _read_set(folder: Path, name: str) -> LabelledImages:
    images, labels = (read_idx(_find(folder, f"{name}-{part}")) for part in ("images", "labels"))
    if images.ndim != 3 or images.dtype != np.uint8 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{folder}: the {name} set needs uint8 images [N, height, width] and labels [N], "
            f"but has {images.dtype} {list(images.shape)} and {list(labels.shape)}"
        )
    return LabelledImages(images / np.float32(255) - np.float32(0.5), labels.astype(np.uint32))


def _find(folder: Path, stem: str) -> Path:
    found = sorted(file for file in folder.glob(f"*{stem}?idx*") if file.is_file() and file.name[0] != ".")
    if not found:
        raise FileNotFoundError(f"{folder} has no {stem}-idx file: give a folder of MNIST's four files, gzipped or not")
    return found[0]


class ImageLoader(InMemoryDataloader):
    """Images as [B, 1, 1, pixels] in `input_ids`, with their classes as [B, 1] in `labels`."""

    def __init__(self, data: LabelledImages, batch_size: int, shuffle: bool = False, seed: int | None = None) -> None:
        pixels = data.images.reshape(len(data.images), 1, 1, -1)

        def collate(rows: Array) -> Batch:
            return Batch(upload(pixels[rows], DataType.FLOAT32), upload(data.labels[rows, None], DataType.UINT32))

        super().__init__(np.arange(len(pixels)), collate, batch_size, shuffle, drop_last=shuffle, seed=seed)
