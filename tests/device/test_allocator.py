import functools
import gc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from tests.device import training
from ttml import device
from ttml.device import BufferType, DataType, Layout
from ttml.device.card import ledger
from ttml.device.card.allocator import Allocator
from ttml.device.card.cards import CARDS
from ttml.device.mesh import handle
from ttml.device.ops import creation, views
from ttml.device.runtime.context import current_device
from ttml.device.tensor.buffer import Allocation
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import make_spec

DRAM, L1 = BufferType.DRAM, BufferType.L1


def in_use(place=DRAM):
    return current_device.ledger.allocator().arenas[place].allocated


@pytest.fixture(autouse=True)
def no_garbage():
    gc.collect()


@pytest.mark.parametrize(
    ("card", "shape", "dtype", "layout", "place", "expected"),
    [
        ("n150", (1, 1), DataType.BFLOAT16, Layout.TILE, DRAM, 12 * 2048),  # one page takes room in every bank
        ("n150", (13, 1, 5), DataType.FLOAT32, Layout.TILE, DRAM, 12 * 2 * 4096),
        ("p150", (64, 128), DataType.BFLOAT8_B, Layout.TILE, DRAM, 8 * 1088),
        ("p100a", (64, 128), DataType.BFLOAT4_B, Layout.TILE, DRAM, 7 * 2 * 576),
        ("n150", (24, 33), DataType.BFLOAT16, Layout.ROW_MAJOR, DRAM, 24 * 96),  # 66 bytes, aligned to 32
        ("p150", (24, 33), DataType.BFLOAT16, Layout.ROW_MAJOR, DRAM, 24 * 128),
        ("n150", (64, 33), DataType.BFLOAT16, Layout.ROW_MAJOR, L1, 64 * 80),
        ("n150", (0, 5), DataType.BFLOAT16, Layout.TILE, DRAM, 0),
    ],
)
def test_bytes_follow_pages_and_banks(card, shape, dtype, layout, place, expected):
    memory = Allocator(CARDS[card])
    memory.allocate(0, Allocation(make_spec(shape, dtype, layout, place)), enforce=False)
    assert memory.arenas[place].allocated == expected


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 6)), max_size=80))
def test_allocation_is_first_fit(actions):
    memory, cells = Allocator(CARDS["n150"]), [None] * 200
    for key, size in actions:
        if key in cells:
            memory.free(key)
            cells = [None if cell == key else cell for cell in cells]
        else:
            memory.allocate(key, Allocation(make_spec((12 * size, 32, 32), DataType.BFLOAT16)), enforce=True)
            start = next(at for at in range(200) if cells[at : at + size] == [None] * size)
            cells[start : start + size] = [key] * size
            assert memory.regions[key].offset == start * 2048
        assert memory.arenas[DRAM].allocated == 12 * 2048 * (200 - cells.count(None))


@pytest.mark.parametrize("card", [None, "n150"])
def test_a_buffer_is_freed_with_its_last_view(card):
    with device.configure(card=card):
        before = in_use()
        tensor = creation.full((384, 32), 1.0)
        view = views.transpose(tensor)
        del tensor
        assert in_use() - before == 12 * 2048
        del view
        assert in_use() == before


@pytest.mark.parametrize("settings", [{"card": "n150"}, {"numerics": "hardware"}])
def test_the_limit_is_met_before_the_host_allocates(settings):
    with device.configure(**settings):
        largest = creation.full((4096, 2048), 1.0)
        held, before = pool.held, in_use()
        with pytest.raises(device.OutOfMemoryError) as caught:
            creation.full((131072, 65536), 0.0)
        assert (pool.held, in_use()) == (held, before)
        for part in ("16.00 GiB", "of 12.00 GiB is free", "BFLOAT16 (4096, 2048) from fill", "smaller batch", "p150"):
            assert part in str(caught.value)
        assert (views.slice_dim(largest, 0, 0, 1) + 1).to_numpy().max() == 2


def test_room_can_be_asked_for_without_being_taken():
    small, large = (make_spec((side, side), DataType.BFLOAT16) for side in (1000, 100_000))
    current_device.ledger.require_room(large)
    with device.configure(card="n150"):
        before = in_use()
        current_device.ledger.require_room(small)
        with pytest.raises(device.OutOfMemoryError, match=r"18\.63 GiB"):
            current_device.ledger.require_room(large)
        assert in_use() == before


@functools.partial(device.Kernel, in_place=True)
def descend(weight, grad, rate, velocity):
    return weight - rate * velocity, velocity + grad


def test_an_update_needs_no_room_beyond_what_it_replaces():
    with device.configure(card="n150"), device.dry_run():
        weight, grad, velocity = (creation.empty((3 * 2**14, 2**15)) for _ in range(3))  # 3 GiB each
        before = in_use()
        with device.profile() as profile:
            for _ in range(2):
                weight, velocity = descend.several(weight, grad, 0.1, velocity)
        assert profile.peak_dram_bytes == in_use() == before


def test_a_value_that_outlives_its_update_is_kept_and_counted():
    with device.configure(card="n150"):
        weight, grad, velocity = (creation.full((384, 32), value) for value in (1.0, 2.0, 4.0))
        before = in_use()
        updated, velocity = descend.several(weight, grad, 0.5, velocity)
        assert in_use() - before == 12 * 2048
        assert [each.to_numpy().max() for each in (weight, updated, velocity)] == [1, -1, 6]
        del weight
        assert in_use() == before


def test_without_a_card_the_limit_is_only_reported():
    with device.dry_run(), device.profile() as profile:
        creation.full((131072, 65536), 0.0)
    assert not profile.fits
    assert str(profile).endswith("does not fit")


def test_fragmentation_can_refuse_what_would_otherwise_fit():
    with device.configure(card="n150"), device.dry_run():
        tensors = [creation.empty((3 * 2**14, 2**15)) for _ in range(3)]  # 3 GiB each
        del tensors[0]
        with pytest.raises(device.OutOfMemoryError, match=r"largest free block is 3\.0\d GiB"):
            creation.empty((4 * 2**14, 2**15))
        with ledger.unlimited(), device.profile() as profile:
            assert creation.empty((4 * 2**14, 2**15)).shape == (2**16, 2**15)
        assert str(profile).endswith("does not fit, because free memory is too fragmented")


def test_memory_config_places_a_tensor_and_its_results(rng):
    values = rng.normal(size=(40, 40)).astype(np.float32)
    before = in_use(L1)
    tensor = device.to_memory_config(device.from_numpy(values), device.L1_MEMORY_CONFIG)
    doubled = tensor + tensor
    assert doubled.memory_config() == device.L1_MEMORY_CONFIG
    assert in_use(L1) - before == 2 * 64 * 4096
    assert handle.get_memory_view(None, L1).total_bytes_free_per_bank == 1_393_312 - 2 * 4096 - before // 64
    np.testing.assert_array_equal(device.to_memory_config(doubled, device.DRAM_MEMORY_CONFIG).to_numpy(), 2 * values)
    with pytest.raises(TypeError, match="L1_MEMORY_CONFIG"):
        device.to_memory_config(tensor, "L1")


def test_l1_has_its_own_limit():
    with device.configure(card="n150"), device.dry_run(), pytest.raises(device.OutOfMemoryError, match="out of L1"):
        device.to_memory_config(creation.empty((8192, 8192)), device.L1_MEMORY_CONFIG)


@pytest.mark.parametrize(
    "options", [{"type": "AdamW"}, {"type": "AdamWFullPrecision"}, {"type": "SGD", "momentum": 0.9}]
)
def test_an_optimizer_step_takes_no_room(options):
    with device.dry_run():
        model = training.nanogpt()
        optimizer = ttml.optimizers.create_optimizer(options, model.parameters())
        training.backward(model)
        before = in_use()
        with device.profile() as profile:
            optimizer.step()
    assert profile.peak_dram_bytes == before


def test_a_weight_that_does_not_fit_is_never_drawn():
    initializer = ttml.init.Initializer(lambda shape: pytest.fail(f"the host drew {shape}"))
    with device.configure(card="n150"), pytest.raises(device.OutOfMemoryError):
        initializer((100_000, 100_000))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_node_may_be_collected_while_the_ledger_walks_the_graph():
    class Node:
        pass

    record, node = ledger.Ledger(), Node()
    record.stop_keeping_stale_graphs()
    record.hold(node, SimpleNamespace(allocation=SimpleNamespace(saved=())), [])
    (key,) = record.graph  # as a walk holds it
    record.release(node)
    del node
    assert key() is None and not record.graph
