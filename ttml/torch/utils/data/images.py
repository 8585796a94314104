"""A batch of one of torchvision's data sets, with `ToTensor` and `Normalize` applied to all its images at once.

Image by image those two take most of the time of a small model's step. The values are the same, bit for bit.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import ttml
from ttml.device.numerics.dtypes import Array
from ttml.torch.utils.data.collate import default_collate

# Their items are a transformed image and a target. The first two keep all the images in one table, `data`.
_TABLES = ("MNIST.__getitem__", "CIFAR10.__getitem__")
_KNOWN = (*_TABLES, *(f"{name}.__getitem__" for name in ("DatasetFolder", "FakeData", "SVHN", "STL10", "CelebA")))


def is_of_images(dataset: Any) -> bool:
    kind = type(dataset)
    return kind.__module__.startswith("torchvision.datasets.") and kind.__getitem__.__qualname__ in _KNOWN


class _Ending(NamedTuple):
    """The last steps of a transform: those that make floats of an image, and then any number of `Normalize`."""

    steps: list[Any]
    norms: list[Any]
    divides: bool  # by 255. The v2 transforms multiply by its reciprocal, which rounds otherwise


def _split(transform: Any) -> tuple[list[Any], _Ending | None]:
    """The steps before the ending, and the ending if there is one."""
    steps = list(transform.transforms) if _name(transform) == "Compose" else [transform]
    names = list(map(_name, steps))
    while names[-1:] == ["Normalize"]:
        names.pop()
    end = len(names)
    if names[-1:] == ["ToTensor"] and "v2" not in type(steps[end - 1]).__module__:
        return steps[: end - 1], _Ending(steps[end - 1 :], steps[end:], True)
    if names[-2:] == ["ToImage", "ToDtype"] and (cast := steps[end - 1]).scale and str(cast.dtype) == "torch.float32":
        return steps[: end - 2], _Ending(steps[end - 2 :], steps[end:], False)
    return steps, None


def _name(step: Any) -> str:
    """Of one of torchvision's own classes."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.transforms.") else ""


def image_batch(dataset: Any, indices: Sequence[int]) -> list[Any] | None:
    """None unless the transform has such an ending."""
    steps, ending = _split(dataset.transform)
    if ending is None:
        return None
    if type(dataset).__getitem__.__qualname__ in _TABLES and not (steps or dataset.target_transform):
        images, labels = _finished(_rows(dataset.data, indices), ending), _rows(dataset.targets, indices)
        if images is not None and labels.ndim == 1 and labels.dtype.kind == "i":
            return [images, ttml.tensor(labels)]

    compose, before = sys.modules["torchvision.transforms"].Compose, copy.copy(dataset)
    before.transform = compose(steps)
    pictures, targets = zip(*[before[each] for each in indices], strict=True)
    if (images := _finished(_stacked(pictures), ending)) is None:
        images = default_collate(list(map(compose(ending.steps), pictures)))
    return [images, default_collate(targets)]


def _rows(table: Any, indices: Sequence[int]) -> Array:
    """Of an array or a tensor of either library, or else of whatever takes one index at a time."""
    return np.asarray(table[np.asarray(indices)] if hasattr(table, "shape") else [table[each] for each in indices])


def _stacked(pictures: Sequence[Any]) -> Array | None:
    """PIL's images as one array, if all are grey or all RGB, and have one size."""
    image = sys.modules["PIL.Image"].Image
    forms = {(each.mode, each.size) if isinstance(each, image) else (None, ()) for each in pictures}
    mode, size = forms.pop()
    if forms or mode not in ("L", "RGB"):
        return None
    pixels = b"".join([each.tobytes() for each in pictures])
    return np.frombuffer(pixels, np.uint8).reshape(len(pictures), *size[::-1], len(mode))


def _finished(pixels: Array | None, ending: _Ending) -> ttml.Tensor | None:
    """From bytes [N, H, W] or [N, H, W, 3]. Anything else, such as what torchvision would refuse, gives None."""
    if pixels is None or pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (1,), (3,)):
        return None
    planes = pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)
    values = planes.astype(np.float32, order="C")
    if ending.divides:
        values /= 255
    else:
        values *= 1 / 255
    for norm in ending.norms:
        mean, std = np.asarray(norm.mean, np.float32), np.asarray(norm.std, np.float32)
        if not {mean.shape, std.shape} <= {(), (1,), values.shape[1:2]} or not std.all():
            return None
        values -= mean.reshape(-1, 1, 1)
        values /= std.reshape(-1, 1, 1)
    return ttml.tensor(values)
