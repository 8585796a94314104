"""The literal card, and slow: padded tiles, worked through core by core and DST block by DST block.

Padding holds NaN, so a result is right only if no padding reached it.
"""

from ttml.device.engines.numpy import compile_gather, compile_scan, compile_scatter
from ttml.device.engines.tiles.kernels import compile_kernel
from ttml.device.engines.tiles.matmul import compile_matmul

__all__ = ["compile_gather", "compile_kernel", "compile_matmul", "compile_scan", "compile_scatter"]
