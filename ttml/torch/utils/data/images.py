"""A batch of one of torchvision's data sets, with `ToTensor` and `Normalize` applied to all its images at once.

Image by image those two take most of the time of a small model's step. The values are the same, bit for bit.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any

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


def image_batch(dataset: Any, indices: Sequence[int]) -> list[Any] | None:
    """None unless the transform ends in `ToTensor` and any number of `Normalize`."""
    transforms = sys.modules["torchvision.transforms"]
    steps = list(dataset.transform.transforms) if type(dataset.transform) is transforms.Compose else [dataset.transform]
    norms: list[Any] = []
    while steps and type(steps[-1]) is transforms.Normalize:
        norms.insert(0, steps.pop())
    if not steps or type(to_tensor := steps.pop()) is not transforms.ToTensor:
        return None

    if type(dataset).__getitem__.__qualname__ in _TABLES and not (steps or dataset.target_transform):
        images, labels = _normalized(_rows(dataset.data, indices), norms), _rows(dataset.targets, indices)
        if images is not None and labels.ndim == 1 and labels.dtype.kind == "i":
            return [images, ttml.tensor(labels)]

    before = copy.copy(dataset)
    before.transform = transforms.Compose(steps)
    pictures, targets = zip(*[before[each] for each in indices], strict=True)
    if (images := _normalized(_stacked(pictures), norms)) is None:
        images = default_collate(list(map(transforms.Compose([to_tensor, *norms]), pictures)))
    return [images, default_collate(targets)]


def _rows(table: Any, indices: Sequence[int]) -> Array:
    """Of a list, an array, or a tensor of either library."""
    return np.asarray([table[each] for each in indices] if isinstance(table, list) else table[np.asarray(indices)])


def _stacked(pictures: Sequence[Any]) -> Array | None:
    """PIL's images as one array, if all are grey or all RGB, and have one size."""
    image = sys.modules["PIL.Image"].Image
    forms = {(each.mode, each.size) if isinstance(each, image) else (None, ()) for each in pictures}
    mode, size = forms.pop()
    if forms or mode not in ("L", "RGB"):
        return None
    pixels = b"".join([each.tobytes() for each in pictures])
    return np.frombuffer(pixels, np.uint8).reshape(len(pictures), *size[::-1], len(mode))


def _normalized(pixels: Array | None, norms: Sequence[Any]) -> ttml.Tensor | None:
    """From bytes [N, H, W] or [N, H, W, 3]. Anything else, such as what torchvision would refuse, gives None."""
    if pixels is None or pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (1,), (3,)):
        return None
    planes = pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)
    values = planes.astype(np.float32, order="C")
    values /= 255
    for norm in norms:
        mean, std = np.asarray(norm.mean, np.float32), np.asarray(norm.std, np.float32)
        if not {mean.shape, std.shape} <= {(), (1,), values.shape[1:2]} or not std.all():
            return None
        values -= mean.reshape(-1, 1, 1)
        values /= std.reshape(-1, 1, 1)
    return ttml.tensor(values)
