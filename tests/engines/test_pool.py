from ttml.device.tensor.pool import IDLE_FLOOR, IDLE_SHARE, Pool, size_class


def test_a_freed_block_is_reused():
    pool = Pool()
    block = pool.take(4096)
    block.give_back()
    assert pool.take(4096) is block
    assert block.address % 64 == 0 and block.address == block.memory.ctypes.data


def test_ever_changing_sizes_do_not_pile_up():
    pool, largest = Pool(), 64 << 20
    for wanted in range(1 << 20, largest + 1, 1 << 20):
        size = size_class(wanted)
        assert wanted <= size <= wanted * 1.125
        pool.take(size).give_back()
    assert pool.held <= largest * (1 + IDLE_SHARE) + IDLE_FLOOR


def test_a_large_idle_block_serves_for_a_smaller_one_and_keeps_its_size():
    pool = Pool()
    block = pool.take(4 << 20)
    block.give_back()
    assert pool.take(1 << 20) is not block
    assert pool.take(3 << 20) is block
    block.give_back()
    assert pool.take(4 << 20) is block and pool.held == 5 << 20
