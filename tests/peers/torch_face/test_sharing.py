"""Random programs that pass memory between tensors and arrays, beside PyTorch."""

import random

import numpy as np
import pytest
import torch as real

import ttml.torch as ours

ARRAYS = [
    lambda a: a,
    lambda a: a.astype(np.float64),
    lambda a: a.astype(np.int64),
    lambda a: np.asfortranarray(a),
    lambda a: np.repeat(a, 2, 1)[:, ::2],
]
TENSORS = [
    lambda torch, x: x[1:],
    lambda torch, x: x[::2],
    lambda torch, x: x[:, 1:],
    lambda torch, x: x[0][None],
    lambda torch, x: x.t(),
    lambda torch, x: x.detach(),
    lambda torch, x: x.data,
    lambda torch, x: x.clone(memory_format=torch.contiguous_format),
    lambda torch, x: x.contiguous(),
    lambda torch, x: x.float().contiguous().clone(),
    lambda torch, x: x.reshape(1, -1),
    lambda torch, x: x.chunk(2)[0],
    lambda torch, x: x.contiguous()[torch.tensor([0, len(x) - 1])],
    lambda torch, x: torch.from_numpy(x.numpy()),
]
WRITES = [
    lambda torch, x, n: x.add_(n),
    lambda torch, x, n: x[-1].fill_(n),
    lambda torch, x, n: x.__setitem__((0, 0), n),
    lambda torch, x, n: x.__setitem__(torch.tensor([0]), n),
    lambda torch, x, n: x.__setitem__((slice(None), [0]), n),
    lambda torch, x, n: x.__setitem__(x > 20, n),
    lambda torch, x, n: x.__setitem__(([0, -1], slice(1)), torch.tensor([[n], [1]]).to(x.dtype)),
    lambda torch, x, n: x.t_(),
    lambda torch, x, n: x.copy_(x.flip(0)),
    lambda torch, x, n: x.numpy().__setitem__(0, n),
]


def program(torch, seed):
    """What each read gave."""
    choose, reads = random.Random(seed), []
    shape = choose.choice([(6, 4), (300, 40)])
    arrays = [choose.choice(ARRAYS)(np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 23)]
    tensors = [torch.from_numpy(arrays[0]), torch.ones(shape)]
    for number in range(60):
        x, action = choose.choice(tensors), choose.randrange(7)
        if action < 2:
            made = choose.choice(TENSORS)(torch, x)
            tensors += [made] if made.numel() else []
        elif action == 2:
            choose.choice(WRITES)(torch, x, number)
        elif action == 3 and arrays:
            choose.choice(arrays)[-1, choose.choice([0, -1])] = number
        elif action == 4:
            arrays = [*arrays, x.numpy()] if choose.randrange(2) else arrays[1:]
        elif action == 5 and len(tensors) > 2:
            del tensors[choose.randrange(len(tensors))]
        else:
            reads.append(np.array(choose.choice([x, x[-1], x[[-1]], x[:, [0, -1]], x[None][0, :, [-1, 0]]]).tolist()))
    return reads + [np.array(each.tolist()) for each in tensors + arrays]


@pytest.mark.parametrize("seed", range(150))
def test_every_read_is_pytorchs(seed):
    for found, expected in zip(program(ours, seed), program(real, seed), strict=True):
        np.testing.assert_array_equal(found, expected)
