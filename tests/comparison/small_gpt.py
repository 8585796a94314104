"""A NanoGPT whose sizes all leave padding, and a training step on it."""

import numpy as np

import ttml
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.optimizers import AdamW, AdamWConfig


def model_and_step(dtype=ttml.device.DataType.BFLOAT16, lr=1e-3, dropout=0.0):
    ttml.manual_seed(0)
    model = NanoGPT(NanoGPTConfig(vocab_size=11, block_size=9, n_embd=40, n_layer=1, n_head=2, dropout=dropout))
    model.to(dtype)
    optimizer = AdamW(model.parameters(), AdamWConfig(lr=lr))
    text = np.random.default_rng(0).integers(11, size=(2, 10), dtype=np.uint32)
    ids, targets = ttml.Tensor.from_numpy(text[:, None, None, :-1]), ttml.Tensor.from_numpy(text[:, 1:])

    def step():
        optimizer.zero_grad()
        loss = ttml.ops.loss.cross_entropy_loss(model(ids), targets)
        loss.backward()
        optimizer.step()
        return loss

    return model, step
