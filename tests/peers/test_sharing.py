"""Random programs of views and in-place writes give PyTorch's values and gradients."""

import contextlib
import random

import numpy as np
import pytest

import ttml

torch = pytest.importorskip("torch")

VIEWS = [
    lambda x: x[..., 1:],
    lambda x: x[::2],
    lambda x: x[-1],
    lambda x: x[None],
    lambda x: x[x.detach().flatten().argmax() * 0],
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(0, -1),
    lambda x: x.reshape(-1),
    lambda x: x.reshape(2, -1),
    lambda x: x.squeeze(),
    lambda x: x.diagonal(),
    lambda x: x.contiguous(),
    lambda x: x.detach(),
    lambda x: x.data,
    lambda x: x.repeat([1] * x.ndim),
    lambda x: x.roll(1),
]
WRITES = [
    lambda x, w: x.add_(w),
    lambda x, w: x.mul_(-2),
    lambda x, w: x.copy_(w * 3),
    lambda x, w: x.__setitem__(0, w),
    lambda x, w: x.zero_(),
]


@pytest.mark.parametrize("watched", [contextlib.nullcontext, ttml.device.profile])
@pytest.mark.parametrize("seed", range(4))
def test_views_and_writes(engine, watched, seed):
    choose = random.Random(seed).choice
    for _ in range(40):
        start = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        leaves = [[lib.tensor(each, requires_grad=True) for each in (start, 1.5)] for lib in (torch, ttml)]
        held = [[x * 1] for x, _ in leaves]
        with watched():
            for _ in range(12):
                at, view = choose(range(len(held[0]))), choose([choose(VIEWS), choose(VIEWS), None])
                write = choose(WRITES)
                for tensors, (_, w) in zip(held, leaves, strict=True):
                    try:
                        tensors.append(view(tensors[at])) if view else write(tensors[at], w)
                    except (RuntimeError, IndexError):
                        if tensors is held[1]:
                            raise
                        break  # not a program that PyTorch runs
            for tensors in held:
                sum((each * each.detach().cos()).sum() for each in tensors).backward()
        for theirs, ours in zip(*held, strict=True):
            assert (ours.tolist(), ours.requires_grad) == (theirs.tolist(), theirs.requires_grad)
        for theirs, ours in zip(*leaves, strict=True):
            np.testing.assert_allclose(*(0 if x.grad is None else x.grad.numpy() for x in (ours, theirs)), atol=1e-3)
