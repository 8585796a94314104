"""Train a 784-256-128-10 perceptron on MNIST-format images: `python examples/train_mlp.py [--data DIR]`."""

import argparse

import numpy as np
from tqdm import trange

import ttml
from ttml.common.schedulers import LinearScheduler
from ttml.datasets.idx import load_images
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters
from ttml.optimizers import AdamW, AdamWConfig

BATCH = 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of IDX files, gzipped or not (default: generated images)")
parser.add_argument("--epochs", type=int, default=8)
args = parser.parse_args()

ttml.manual_seed(0)
rng = np.random.default_rng(0)
train, test = load_images(args.data)
pixels, classes = train.images[0].size, int(train.labels.max()) + 1
model = MultiLayerPerceptron(MultiLayerPerceptronParameters(pixels, [256, 128], classes))
optimizer = AdamW(model.parameters(), AdamWConfig(lr=2e-3))
batches = max(len(train.labels) // BATCH, 1)
schedule = LinearScheduler(optimizer, start_factor=1.0, end_factor=0.0, total_steps=args.epochs * batches)

for _ in (progress := trange(args.epochs, unit="epoch")):
    for rows in np.array_split(rng.permutation(len(train.labels))[: batches * BATCH], batches):
        logits = model(ttml.tensor(train.images[rows].reshape(-1, pixels)))
        loss = ttml.cross_entropy(logits, ttml.tensor(train.labels[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    progress.set_postfix(loss=loss.item())

with ttml.no_grad():
    guesses = model(ttml.tensor(test.images.reshape(-1, pixels))).argmax(dim=1).to_numpy()
print(f"test accuracy {np.mean(guesses == test.labels):.4f}")
