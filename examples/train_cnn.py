"""Train a small convolutional network on MNIST-format images: `python examples/train_cnn.py [--data DIR]`."""

import argparse

import numpy as np
from tqdm import trange

import ttml
from ttml.common.schedulers import LinearScheduler
from ttml.datasets.idx import load_images
from ttml.modules import Conv2d, Flatten, LinearLayer, MaxPool2d, ReLU, Sequential
from ttml.optimizers import AdamW, AdamWConfig

BATCH = 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of IDX files, gzipped or not (default: generated images)")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

ttml.manual_seed(0)
rng = np.random.default_rng(0)
train, test = load_images(args.data)
_, height, width = train.images.shape
model = Sequential(
    Conv2d(1, 16, kernel_size=3, padding=1),
    MaxPool2d(2),
    ReLU(),  # the same result as before the pool, for a quarter of the work
    Conv2d(16, 32, kernel_size=3, padding=1),
    MaxPool2d(2),
    ReLU(),
    Flatten(),
    LinearLayer(32 * (height // 4) * (width // 4), 128),
    ReLU(),
    LinearLayer(128, int(train.labels.max()) + 1),
)
optimizer = AdamW(model.parameters(), AdamWConfig(lr=5e-3))
batches = max(len(train.labels) // BATCH, 1)
schedule = LinearScheduler(optimizer, start_factor=1.0, end_factor=0.0, total_steps=args.epochs * batches)

for _ in (progress := trange(args.epochs, unit="epoch")):
    for rows in np.array_split(rng.permutation(len(train.labels))[: batches * BATCH], batches):
        loss = ttml.cross_entropy(model(ttml.tensor(train.images[rows, None])), ttml.tensor(train.labels[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    progress.set_postfix(loss=loss.item())

with ttml.no_grad():
    parts = np.split(test.images[:, None], range(BATCH, len(test.labels), BATCH))
    guesses = np.concatenate([model(ttml.tensor(part)).argmax(dim=1).to_numpy() for part in parts])
print(f"test accuracy {np.mean(guesses == test.labels):.4f}")
