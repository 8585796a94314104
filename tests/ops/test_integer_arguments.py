"""A size or a count may be an integer tensor, as `labels.max() + 1` is. No plan may be cached by that tensor."""

import numpy as np
import pytest

import ttml

IMAGES = np.arange(2 * 36 * 6 * 6, dtype=np.float32).reshape(2, 36, 6, 6) % 17
ROWS, LABELS = IMAGES[0, 0], np.array([1, 0, 1], np.int32)
CALLS = {
    "adaptive_avg_pool2d": lambda n: ttml.adaptive_avg_pool2d(IMAGES, (n, n)),
    "affine_grid": lambda n: ttml.affine_grid(ROWS[None, :2, :3], (1, 1, n, n)),
    "bincount": lambda n: ttml.bincount(LABELS, minlength=n),
    "broadcast_to": lambda n: ttml.broadcast_to(ROWS, shape=(n, n, 6, 6)),
    "cross_entropy": lambda n: ttml.cross_entropy(ROWS[:3], LABELS + 1, ignore_index=n),
    "diagonal": lambda n: ttml.diagonal(ROWS, n),
    "eye": ttml.eye,
    "group_norm": lambda n: ttml.group_norm(IMAGES, n),
    "kthvalue": lambda n: ttml.kthvalue(ROWS, n).values,
    "linspace": lambda n: ttml.linspace(0, 1, n),
    "max_pool2d": lambda n: ttml.max_pool2d(IMAGES, n),
    "multinomial": lambda n: ttml.multinomial(ROWS, n),
    "one_hot": lambda n: ttml.one_hot(LABELS, n),
    "pad": lambda n: ttml.pad(ROWS, (0, n, n, 0)),
    "pad_reflect": lambda n: ttml.pad(ROWS, (0, n), "reflect"),
    "pixel_shuffle": lambda n: ttml.pixel_shuffle(IMAGES, n),
    "pixel_unshuffle": lambda n: ttml.pixel_unshuffle(IMAGES, n),
    "randint": lambda n: ttml.randint(0, 9, (n, n, n)),
    "randperm": ttml.randperm,
    "reshape": lambda n: ttml.reshape(ROWS, shape=(n, -1)),
    "topk": lambda n: ttml.topk(ROWS, n).values,
    "tril": lambda n: ttml.tril(ROWS, n),
    "unfold": lambda n: ttml.unfold(ROWS, 0, n, n),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_counts_as_its_number_even_once_it_changes(name):
    def seeded(count):
        ttml.manual_seed(0)
        return CALLS[name](count).numpy()

    count = ttml.tensor(2)
    for number in 2, 3:
        np.testing.assert_array_equal(seeded(count), seeded(number), strict=True)
        count += 1


@pytest.mark.parametrize(
    ("call", "shape"),
    [(lambda x, n: ttml.pad(x, (n, n)), (41, 45)), (lambda x, n: ttml.permute(x, dims=(n, 0)), (43, 41))],
)
def test_a_refused_float_leaves_no_plan_for_the_equal_integer(call, shape):
    x = ttml.ones(41, 43)
    with pytest.raises(TypeError, match="integer"):
        call(x, 1.0)
    assert call(x, 1).shape == shape
