"""The compiled engine: each kernel becomes one fused, vectorised, threaded loop, and the matmul is generated."""

from ttml.device.engines.llvm.batches import compile_batch
from ttml.device.engines.llvm.chains import can_chain, compile_chain
from ttml.device.engines.llvm.kernels import compile_kernel, order_of_sums
from ttml.device.engines.llvm.matmul import compile_matmul
from ttml.device.engines.llvm.scans import compile_scan
from ttml.device.engines.llvm.scatter import compile_gather, compile_scatter

__all__ = [
    "can_chain",
    "compile_batch",
    "compile_chain",
    "compile_gather",
    "compile_kernel",
    "compile_matmul",
    "compile_scan",
    "compile_scatter",
    "order_of_sums",
]
