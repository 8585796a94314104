"""What a convolution's steps cost the host, in the multiply-adds of a matmul. They only rank the methods."""

from typing import NamedTuple

from ttml.device import settings
from ttml.device.tensor.layout import round_up

LANES = 16  # a product's columns are computed this many at a time
STORE = 8  # what a sum costs beside its terms


class Costs(NamedTuple):
    copy: int  # one value, within the cache
    transpose: int  # rearranging one value, beyond the cache
    weight: int  # reading one from memory, and packing it
    image: int  # Winograd's transform, for each value of the images that it gives
    filter: int  # likewise, of the filters
    launch: int  # of kernels with as many operands as those transforms have
    bfloat16_speed: int  # of a product, beside float32's


def current() -> Costs:
    """NumPy makes a pass for each step of a transform, and a call too. Its threads speed up products, but not those."""
    if settings.current().engine == "llvm":
        return Costs(8, 30, 12, 12, 18, 4 * 10**6, 2)
    threads = settings.thread_count()
    return Costs(20, 60, 12, 130 * threads, 100 * threads, 10**8, 1)


def product(rows: int, depth: int, columns: int) -> int:
    return rows * (depth + STORE) * round_up(columns, LANES)
