"""What the card would launch for reshapes, views and broadcasts."""

import numpy as np
import pytest

import ttml
from ttml import device


def counting(*shape, layout=ttml.Layout.TILE):
    array = np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)
    return ttml.tensor(array, layout=layout), array


def names(profile):
    return [program.name for program in profile.programs]


@pytest.mark.parametrize(
    ("before", "after", "programs"),
    [
        ((1, 12, 32), (12, 32), []),
        ((2, 32, 40), (-1, 40), []),
        ((6, 5, 7), (2, 3, 5, 7), []),
        ((33,), (1, 1, 33), []),
        ((4, 4), (2, 8), ["untilize", "tilize"]),
        ((2, 12, 32), (24, 32), ["untilize", "tilize"]),
        ((64, 32), (32, 64), ["untilize", "tilize"]),
    ],
)
def test_a_reshape_launches_only_when_tiles_change(engine, before, after, programs):
    x, array = counting(*before)
    with device.profile() as profile:
        y = x.reshape(after)
    assert names(profile) == programs
    assert y.value.layout is ttml.Layout.TILE
    np.testing.assert_array_equal(y.to_numpy(), array.reshape(after))


def test_a_row_major_reshape_launches_nothing():
    x, _ = counting(4, 4, layout=ttml.Layout.ROW_MAJOR)
    with device.profile() as profile:
        y = x.reshape(2, 8)
    assert (names(profile), y.value.layout) == ([], ttml.Layout.ROW_MAJOR)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1)])
def test_a_chain_of_broadcasts_and_transposes_is_one_view(engine, shape):
    x, array = counting(*shape)
    with device.profile() as profile:
        y = x.broadcast_to(4, 3, 5).transpose(0, 2).broadcast_to(2, 5, 3, 4).permute(3, 0, 2, 1).T
    assert names(profile) == []
    assert y.value.buffer is x.value.buffer
    expected = np.broadcast_to(np.broadcast_to(array, (4, 3, 5)).swapaxes(0, 2), (2, 5, 3, 4)).transpose(3, 0, 2, 1).T
    np.testing.assert_array_equal(y.to_numpy(), expected)


def test_a_common_broadcast_axis_is_computed_once_and_stays_a_view(engine):
    (a, left), (b, right) = counting(32, 64), counting(64, 1)
    with device.profile() as profile:
        y = (a.broadcast_to(100, 32, 64) + b.broadcast_to(100, 64, 32).transpose(1, 2)).sqrt()
    assert [(program.name, program.tiles) for program in profile.programs] == [("add", 2), ("sqrt", 2)]
    assert y.value.buffer.spec.size == 32 * 64
    np.testing.assert_allclose(y.to_numpy(), np.broadcast_to(np.sqrt(left + right.T), (100, 32, 64)), rtol=1e-6)


def test_without_a_common_axis_there_is_one_program(engine):
    (a, left), (b, right) = counting(5, 10), counting(1, 5, 1)
    with device.profile() as profile:
        y = a + b
    assert names(profile) == ["add"]
    np.testing.assert_array_equal(y.to_numpy(), left + right)


def test_a_transpose_feeding_a_matmul_is_a_flag(engine):
    x, array = counting(3, 5)
    with device.profile() as profile:
        y = x.T @ x
    assert names(profile) == ["matmul"]
    np.testing.assert_array_equal(y.to_numpy(), array.T @ array)


def test_ranks_change_by_leading_ones():
    x, array = counting(1, 3, 1)
    with device.profile() as profile:
        grown = device.unsqueeze_to_rank(x.value, 8)
        shrunk = device.squeeze_to_rank(grown, 2)
    assert (names(profile), grown.shape) == ([], (1, 1, 1, 1, 1, 1, 3, 1))
    np.testing.assert_array_equal(shrunk.to_numpy(), array[0])


@pytest.mark.parametrize(
    ("op", "rank", "way_out"),
    [
        (device.unsqueeze_to_rank, 2, "use 3 to 8"),
        (device.unsqueeze_to_rank, 9, "use 3 to 8"),
        (device.squeeze_to_rank, 1, "use 2 to 3"),
        (device.squeeze_to_rank, 4, "use 2 to 3"),
    ],
)
def test_a_rank_that_cannot_be_reached_is_refused(op, rank, way_out):
    with pytest.raises(ValueError, match=rf"shape \(1, 3, 1\) cannot .* rank {rank}.*{way_out}"):
        op(counting(1, 3, 1)[0].value, rank)
