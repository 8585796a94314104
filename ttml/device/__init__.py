"""The simulated card, shaped like ttnn: `import ttml.device as ttnn` works. It knows nothing of gradients."""

from ttml.device.compute import ComputeKernelConfig, MathFidelity
from ttml.device.dtypes import DataType
from ttml.device.kernel import Kernel
from ttml.device.layout import BufferType, Layout, Shape
from ttml.device.ops.matmul import matmul
from ttml.device.ops.transfer import from_numpy
from ttml.device.profiler import profile
from ttml.device.settings import configure, numerics
from ttml.device.tensor import Tensor

__all__ = [
    "BufferType",
    "ComputeKernelConfig",
    "DataType",
    "Kernel",
    "Layout",
    "MathFidelity",
    "Shape",
    "Tensor",
    "configure",
    "from_numpy",
    "matmul",
    "numerics",
    "profile",
]
