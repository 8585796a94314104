"""The engine that needs nothing but NumPy: kernels on cache-sized blocks, and BLAS."""

from ttml.device.engines.numpy.batches import coarse_part, compile_coarse_batch
from ttml.device.engines.numpy.kernels import compile_kernel
from ttml.device.engines.numpy.matmul import compile_matmul
from ttml.device.engines.numpy.scans import compile_scan
from ttml.device.engines.numpy.scatter import compile_gather, compile_scatter

__all__ = [
    "coarse_part",
    "compile_coarse_batch",
    "compile_gather",
    "compile_kernel",
    "compile_matmul",
    "compile_scan",
    "compile_scatter",
]
