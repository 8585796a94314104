import numpy as np
import pytest
from ttml.ops.distributed import GradOutputType
from ttml.ops.loss import ReduceType

import ttml
from ttml import device
from ttml.device.ops import collectives, creation
from ttml.ops import distributed

SHAPE = (2, 3)  # of the mesh


def per_chip(values):
    """A tensor whose shard on chip (i, j) is `values[i, j]`."""
    return ttml.Tensor.from_numpy(values.reshape(-1, values.shape[-1]), mapper=ttml.mesh().axis_mapper(None, 0))


def by_chip(tensor):
    return tensor.to_numpy(composer=ttml.mesh().axis_mapper(None, 0)).reshape(*SHAPE, *tensor.shape)


def gathered(tensor, axis):
    return distributed.all_gather(tensor, 0, axis, GradOutputType.REPLICATED)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_values_against_numpy(axis, rng):
    ttml.open_device_mesh(ttml.Mesh(SHAPE))
    values = rng.integers(-9, 9, (*SHAPE, 2, 6)).astype(np.float32)
    x = per_chip(values)
    results = [
        distributed.all_reduce(x, cluster_axis=axis),
        distributed.all_gather(x, -1, axis),
        distributed.reduce_scatter(x, 1, axis),
        distributed.scatter(x, 1, axis),
        distributed.broadcast(x, axis),
    ]
    for i, j in np.ndindex(SHAPE):
        group, place = {0: (values[:, j], i), 1: (values[i], j), None: (values.reshape(6, 2, 6), 3 * i + j)}[axis]
        expected = [
            group.sum(0),
            np.hstack(group),
            np.hsplit(group.sum(0), len(group))[place],
            np.hsplit(values[i, j], len(group))[place],
            values[i, j],
        ]
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(by_chip(result)[i, j], wanted)


def test_bfloat16_is_summed_in_float32_and_rounded_once():
    mapper = ttml.open_device_mesh(ttml.Mesh((4, 1))).axis_mapper("dp", 0)
    assert collectives.all_reduce(mapper.distribute(np.float32([256, 1, 1, 1.5]), ttml.bfloat16)).item() == 260


# Each takes and gives a variable for each chip.
CASES = {
    "scatter and all_gather alone": lambda x, axis: x,
    "all_reduce": lambda x, axis: distributed.all_reduce(x, cluster_axis=axis),
    "all_reduce and broadcast": lambda x, axis: distributed.broadcast(distributed.all_reduce(x, True, axis), axis),
    "reduce_scatter": lambda x, axis: distributed.reduce_scatter(x, 1, axis),
    "all_gather": lambda x, axis: distributed.all_gather(x, 1, axis),
}


@pytest.mark.parametrize("axis", [0, "tp", None])
@pytest.mark.parametrize("case", CASES)
def test_gradcheck(case, axis, rng):
    ttml.open_device_mesh(ttml.Mesh(SHAPE))

    def function(whole):
        own = distributed.scatter(whole, 0, axis)
        result = CASES[case](own * own, axis)
        return gathered(result * result, axis)

    whole = ttml.tensor(rng.normal(size=(6, 6)), requires_grad=True)
    assert ttml.autograd.gradcheck(function, [whole]) and ttml.autograd.gradgradcheck(function, [whole], probes=2)


def test_gradcheck_notices_a_missing_broadcast(rng):
    ttml.open_device_mesh(ttml.Mesh(SHAPE))

    def function(whole):
        total = distributed.all_reduce(distributed.scatter(whole, 0, "tp"), True, "tp")
        return gathered(total, "tp")

    with pytest.raises(ttml.autograd.GradcheckError):
        ttml.autograd.gradcheck(function, [ttml.tensor(rng.normal(size=(6, 6)), requires_grad=True)])


def test_off_a_mesh_each_is_the_identity():
    x = ttml.tensor([[1.0, 2.0]])
    for result in (distributed.all_reduce(x), distributed.all_gather(x, 1), distributed.reduce_scatter(x, 1, 1)):
        assert result.to_numpy().tolist() == [[1, 2]]


def test_mistakes_name_their_values():
    ttml.open_device_mesh(ttml.Mesh(SHAPE))
    x = ttml.tensor([[1.0, 2.0]])
    with pytest.raises(ValueError, match=r"scatter: size 2 in dim 1 .* 3 chips"):
        distributed.scatter(x, 1, "tp")
    with pytest.raises(ValueError, match="cluster_axis 2"):
        distributed.broadcast(x, 2)


@pytest.mark.parametrize("reduce", ReduceType)
def test_vocab_parallel_cross_entropy(reduce, rng):
    ttml.open_device_mesh(ttml.Mesh((1, 4)))
    values, classes = rng.normal(size=(2, 1, 5, 12)), rng.integers(0, 12, (2, 5))
    targets = ttml.Tensor.from_numpy(classes.astype(np.uint32))

    def loss(logits, targets=targets):
        return distributed.vocab_parallel_cross_entropy_loss(distributed.scatter(logits, 3, 1), targets, 1, reduce)

    each = np.log(np.exp(values).sum(-1, keepdims=True)) - np.take_along_axis(values, classes[:, None, :, None], -1)
    expected = {ReduceType.NONE: each, ReduceType.MEAN: each.mean(), ReduceType.SUM: each.sum()}[reduce]
    np.testing.assert_allclose(loss(ttml.tensor(values + 100)).to_numpy(), expected, rtol=1e-4)
    assert ttml.autograd.gradcheck(loss, [ttml.tensor(values, requires_grad=True)])
    assert ttml.autograd.gradgradcheck(loss, [ttml.tensor(values, requires_grad=True)], probes=2)
    with pytest.raises(IndexError, match="target 12 is out of range; there are 12"):
        loss(ttml.tensor(values), ttml.Tensor.from_numpy(np.full((2, 5), 12, np.uint32)))


@pytest.mark.parametrize(("chips", "bandwidth"), [(2, 7.4e9), (8, 10.9e9)])
def test_an_all_reduce_takes_the_published_time(chips, bandwidth):
    ttml.open_device_mesh(ttml.Mesh((chips, 1)))
    with device.dry_run():
        tensor = creation.empty((2048, 2048))
        with device.profile() as profile:
            collectives.all_reduce(tensor)
            collectives.all_gather(collectives.reduce_scatter(tensor, 0), 0)
    whole, first_half, second_half = profile.programs
    published = 9.07e-6 + 5.82e-6 * (chips - 1) + 2 * (chips - 1) / chips * 2**23 / bandwidth
    assert (whole.seconds, whole.bound) == (pytest.approx(published), "link")
    assert first_half.seconds + second_half.seconds == pytest.approx(published + 9.07e-6)
