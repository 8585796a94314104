"""Installed libraries under `ttml run --torch`. Each script checks itself, in a process of its own."""

import importlib.util
import subprocess
import sys

import pytest

EINOPS = """
import torch
from einops import einsum, rearrange, reduce, repeat
from einops.layers.torch import EinMix, Rearrange

x = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
assert torch.equal(rearrange(x, "a b c -> c (a b)"), x.permute(2, 0, 1).flatten(1))
assert torch.equal(reduce(repeat(x, "a b c -> a b c d", d=2), "a b c d -> a", "sum"), 2 * x.sum((1, 2)))
assert torch.equal(einsum(x, x, "a b c, a b c -> a"), x.square().sum((1, 2)))
model = torch.nn.Sequential(Rearrange("a b c -> a (b c)"), EinMix("a n -> a m", "n m", n=12, m=5))
model(x).sum().backward()
assert [each.grad.shape for each in (x, *model.parameters())] == [(2, 3, 4), (12, 5)]
"""
TORCHVISION = """
import struct, pathlib
import numpy as np, torch
from PIL import Image
from torchvision import datasets, transforms
from torchvision.transforms import v2
from torchvision.utils import make_grid, save_image

pixels = np.arange(4 * 28 * 28).astype(np.uint8).reshape(4, 28, 28)
(raw := pathlib.Path("MNIST/raw")).mkdir(parents=True)
for split in "train", "t10k":
    (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 4, 28, 28) + pixels.tobytes())
    (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I4B", 0x801, 4, 0, 1, 2, 3))
steps = [transforms.ToTensor(), transforms.Lambda(lambda x: x + torch.ones(1)), transforms.Normalize([1], [2])]
digits = datasets.MNIST(".", transform=transforms.Compose(steps))
digits.targets[digits.targets == 3] = 7
for workers in 0, 2:
    images, labels = next(iter(torch.utils.data.DataLoader(digits, 4, num_workers=workers)))
    assert torch.allclose(images[:, 0], torch.tensor(pixels) / 510, atol=1e-6) and labels.tolist() == [0, 1, 2, 7]
assert isinstance(digits[0][0], torch.Tensor) and digits.data.type(torch.FloatTensor).max() == 255
image = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])(Image.fromarray(pixels[0]))
assert isinstance(image, torch.Tensor) and torch.allclose(image, images[0] * 2, atol=1e-6)
crops = [torch.manual_seed(seed) and transforms.RandomCrop(4)(images[0]).tolist() for seed in (1, 1, 2)]
assert crops[0] == crops[1] != crops[2]
assert make_grid(images, padding=0).shape == (3, 28, 112)
save_image(images.requires_grad_() * 2, "grid.png", padding=0)
assert np.array_equal(np.array(Image.open("grid.png"))[:, :28, 0], pixels[0])
"""
IMAGE_BATCHES = """
import importlib, pathlib, struct
import numpy as np, torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms as T
from torchvision.transforms import v2

real, rng = importlib.import_module("torch"), np.random.default_rng(0)
(raw := pathlib.Path("MNIST/raw")).mkdir(parents=True)
for split in "train", "t10k":
    (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 6, 28, 28) + rng.bytes(6 * 28 * 28))
    (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I6B", 0x801, 6, *range(6)))
for number in range(6):
    (folder := pathlib.Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype=np.uint8)).save(folder / f"{number}.png")
cifar = datasets.CIFAR10.__new__(datasets.CIFAR10)
cifar.data, cifar.targets = rng.integers(256, size=(6, 32, 32, 3), dtype=np.uint8), (5, 4, 3, 2, 1, 0)
cifar.target_transform = None
edited = datasets.MNIST(".", target_transform=lambda label: label * 0.5)
edited.data[0] = 9

for dataset, channels in (datasets.MNIST("."), 1), (edited, 1), (cifar, 3), (datasets.ImageFolder("photos"), 3):
    norm = T.Normalize(rng.random(channels).tolist(), (0.1 + rng.random(channels)).tolist())
    for dataset.transform in (
        T.ToTensor(),
        T.Compose([T.ToTensor(), norm, T.Normalize(0.5, 0.3)]),
        T.Compose([T.RandomCrop((5, 6), padding=1), T.RandomHorizontalFlip(), T.ToTensor(), norm]),
        T.Compose([T.Lambda(lambda image: image.convert("F")), T.ToTensor(), T.Normalize([3], [7])]),
        T.Compose([T.ToTensor(), norm, T.RandomErasing()]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(norm.mean, norm.std)]),
        v2.Compose([v2.RandomVerticalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]),
    ):
        real.manual_seed(0)
        images, labels = next(iter(DataLoader(Subset(dataset, [4, 0, -1, 2]), 4)))
        real.manual_seed(0)
        items = [dataset[index] for index in (4, 0, -1, 2)]
        assert torch.equal(images, torch.stack([image for image, _ in items])), (dataset, dataset.transform)
        assert labels.tolist() == [label for _, label in items]
"""
VISION_MODELS = """
import importlib, torch
from torchvision import models

real = importlib.import_module("torch")
for name in "resnet18", "efficientnet_b0":
    real.manual_seed(0)
    expected = models.get_model_builder(name)(num_classes=3).eval()
    real.manual_seed(0)
    model, x = getattr(models, name)(num_classes=3).eval(), torch.randn(2, 3, 32, 32)
    assert isinstance(model, torch.nn.Module) and list(model.state_dict()) == list(expected.state_dict())
    wanted = torch.tensor(expected(real.tensor(x.numpy())))
    assert (model(x) - wanted).norm() < 1e-4 * wanted.norm()
    model.train()(x).sum().backward()
    assert all(each.grad is not None for each in model.parameters())
"""
TENSORBOARD = """
import pathlib, torch
from torch.utils.tensorboard import SummaryWriter

with SummaryWriter("log") as writer:
    writer.add_scalar("loss", torch.ones((), requires_grad=True) * 2, 0)
    writer.add_histogram("weights", torch.randn(9), global_step=0)
(events,) = pathlib.Path(writer.log_dir).iterdir()
assert b"loss" in events.read_bytes() and b"weights" in events.read_bytes()
"""


@pytest.mark.parametrize(
    ("libraries", "script"),
    [
        (["einops"], EINOPS),
        (["torchvision"], TORCHVISION),
        (["torchvision"], IMAGE_BATCHES),
        (["torchvision"], VISION_MODELS),
        (["tensorboardX", "tensorboard"], TENSORBOARD),
    ],
    ids=["einops", "torchvision", "image batches", "torchvision.models", "tensorboard"],
)
def test_a_library_takes_and_gives_ttmls_tensors(libraries, script, tmp_path):
    if not any(map(importlib.util.find_spec, libraries)):
        pytest.skip(f"{libraries[0]} is not installed")
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "-m", "ttml", "run", "--torch", "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
