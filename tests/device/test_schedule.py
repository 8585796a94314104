import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttml import device
from ttml.device.card import cards
from ttml.device.kernels.schedule import schedule_tiles


@given(st.integers(0, 5), st.integers(0, 700), st.integers(0, 700), st.booleans(), st.booleans())
def test_a_schedule_covers_each_tile_once_in_blocks_that_fit_dst(batch, height, width, float32_dst, whole_rows):
    plan = schedule_tiles((batch, height, width), float32_dst)
    blocks = list(plan.dst_blocks(whole_rows))
    rows, columns = batch * -(-height // 32), -(-width // 32)
    tiles = [(block.row, column) for block in blocks for column in block.columns]
    assert tiles == [(row, column) for row in range(rows) for column in range(columns)]
    assert all(len(block.columns) <= (4 if float32_dst else 8) and block.core < 64 for block in blocks)
    if whole_rows:
        assert len({(block.row, block.core) for block in blocks}) == (rows if columns else 0)
    else:
        assert plan.passes == sum(block.core == 0 for block in blocks)


@pytest.mark.parametrize(
    ("name", "cores", "gib", "lofi_tflops"),
    [("n150", 64, 12, 262.1), ("n300", 56, 12, 229.4), ("p100a", 110, 28, 608.3), ("p150", 110, 32, 608.3)],
)
def test_plans_use_the_named_card(name, cores, gib, lofi_tflops):
    with device.configure(card=name):
        assert schedule_tiles((1024, 1024), False).cores == cores
        assert cards.current().dram_bytes == gib * 2**30
        assert cards.current().peak_flops(phases=1) / 1e12 == pytest.approx(lofi_tflops, abs=0.05)
