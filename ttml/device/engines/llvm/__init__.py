"""The compiled engine: each kernel becomes one fused, vectorised, threaded loop, and the matmul is generated."""

from ttml.device.engines.llvm.kernels import compile_kernel
from ttml.device.engines.llvm.matmul import compile_matmul
from ttml.device.engines.llvm.scatter import compile_scatter
from ttml.device.engines.llvm.sweep import compile_sweep

__all__ = ["compile_kernel", "compile_matmul", "compile_scatter", "compile_sweep"]
