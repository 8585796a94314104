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


CUBE = np.random.default_rng(0).uniform(1, 2, (4, 4, 4)).astype(np.float32)
PLACES = (np.arange(64, dtype=np.int32).reshape(4, 4, 4) * 7 // 3) % 4
ALONG = {
    **{
        name: lambda x, dim, name=name: getattr(ttml, name)(x, dim=dim)
        for name in (
            *("amax", "argmax", "argsort", "cummax", "cumprod", "cumsum", "log_softmax", "logcumsumexp"),
            *("logsumexp", "mean", "median", "norm", "normalize", "prod", "softmax", "sort", "sum", "unbind"),
            *("unsqueeze", "var"),
        )
    },
    "cat": lambda x, dim: ttml.cat([x, x * 2], dim),
    "chunk": lambda x, dim: ttml.chunk(x, 2, dim),
    "diagonal": lambda x, dim: ttml.diagonal(x, 0, dim, 2),
    "flatten": lambda x, dim: ttml.flatten(x, dim),
    "gather": lambda x, dim: ttml.gather(x, dim, PLACES),
    "index_add": lambda x, dim: ttml.index_add(x, dim, PLACES[0, 0], x),
    "index_fill": lambda x, dim: ttml.index_fill(x, dim, LABELS, 0.0),
    "index_select": lambda x, dim: ttml.index_select(x, dim, LABELS),
    "kthvalue": lambda x, dim: ttml.kthvalue(x, 2, dim),
    "repeat_interleave": lambda x, dim: ttml.repeat_interleave(x, 2, dim),
    "roll": lambda x, dim: ttml.roll(x, 1, dim),
    "scatter": lambda x, dim: ttml.scatter(x, dim, PLACES, x * 2),
    "scatter_add": lambda x, dim: ttml.scatter_add(x, dim, PLACES, x * 2),
    "scatter_reduce": lambda x, dim: ttml.scatter_reduce(x, dim, PLACES, x * 2, "amax"),
    "stack": lambda x, dim: ttml.stack([x, x * 2], dim),
    "sum_of_several": lambda x, dim: ttml.sum(x, (dim, 2)),
    "topk": lambda x, dim: ttml.topk(x, 2, dim),
    "transpose": lambda x, dim: ttml.transpose(x, dim, 2),
    "unfold": lambda x, dim: ttml.unfold(x, dim, 2, 1),
}


@pytest.mark.parametrize("name", ALONG)
def test_a_dim_is_the_number_that_its_tensor_held_at_the_call(name):
    def result_and_gradient(dim):
        x = ttml.tensor(CUBE, requires_grad=True)
        y = ALONG[name](x, dim)
        y = y[0] if isinstance(y, tuple) else y
        dim += 1
        if y.requires_grad:
            (y * ttml.arange(y.numel()).reshape(y.shape)).sum().backward()
        return y.numpy(), (x.grad if y.requires_grad else x).numpy()

    dim = ttml.tensor(0)
    for number in 0, 1:
        for found, expected in zip(result_and_gradient(dim), result_and_gradient(number), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("call", "shape"),
    [(lambda x, n: ttml.pad(x, (n, n)), (41, 45)), (lambda x, n: ttml.permute(x, dims=(n, 0)), (43, 41))],
)
def test_a_refused_float_leaves_no_plan_for_the_equal_integer(call, shape):
    x = ttml.ones(41, 43)
    with pytest.raises(TypeError, match="integer"):
        call(x, 1.0)
    assert call(x, 1).shape == shape
