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
