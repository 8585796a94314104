import numpy as np
import pytest

from ttml import device
from ttml.device.ops.views import slice_dim
from ttml.device.runtime.capture import Replay, capture, repeats

TABLE = np.arange(20, dtype=np.float32).reshape(5, 4)


def captured(step, places):
    runs = []
    for place in places:
        result, launches = capture(step, place)
        runs.append(launches)
    return runs, result


@pytest.mark.parametrize("places", [range(5), range(4, -1, -1)])
def test_views_keep_moving_until_their_tensor_ends(engine, places):
    table = device.from_numpy(TABLE)
    runs, result = captured(lambda row: slice_dim(table, 0, row, row + 1) * 2 + 1, places[:2])
    assert repeats(*runs)
    again = Replay(*runs)
    for row in places[2:]:
        again.step()
        assert result.to_numpy().tolist() == [(TABLE[row] * 2 + 1).tolist()]
    with pytest.raises(IndexError, match="end of its tensor"):
        again.step()


@pytest.mark.parametrize(
    "step",
    [
        lambda table, n: table * float(n),
        lambda table, n: table + device.from_numpy(TABLE * n),
        lambda table, n: slice_dim(table, 0, 0, n) * 2,
    ],
    ids=["another number", "a new upload", "another shape"],
)
def test_steps_that_differ_otherwise_do_not_repeat(step):
    table = device.from_numpy(TABLE)
    runs, _ = captured(lambda n: step(table, n), [2, 3])
    assert not repeats(*runs)
