"""The simulated card, shaped like ttnn: `import ttml.device as ttnn` works. It knows nothing of gradients."""

from typing import TYPE_CHECKING

from ttml.device import tensor  # noqa: F401
from ttml.device.card import ledger as ledger
from ttml.device.card import scopes as scopes
from ttml.device.card.allocator import OutOfMemoryError
from ttml.device.card.cards import Arch
from ttml.device.kernels import special as special
from ttml.device.kernels.tracing import KernelError
from ttml.device.mesh import Shard as PlacementShard
from ttml.device.numerics.compute import ComputeKernelConfig, MathFidelity
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops.unary import GeluVariant
from ttml.device.ops.views import squeeze_to_rank, unsqueeze_to_rank
from ttml.device.profiler import profile
from ttml.device.runtime.dry import dry_run
from ttml.device.runtime.handle import MeshDevice, get_arch_name, get_num_devices
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW, Kernel
from ttml.device.runtime.launch import synchronize_device
from ttml.device.runtime.settings import configure
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import BufferType, Layout, Shape
from ttml.device.tensor.memory_config import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    MemoryConfig,
    TensorMemoryLayout,
    to_memory_config,
)
from ttml.device.ttnn import device, experimental
from ttml.device.ttnn.arithmetic import (
    add,
    argmax,
    divide,
    ge,
    linear,
    lt,
    matmul,
    multiply,
    subtract,
    sum,
    topk,
    where,
)
from ttml.device.ttnn.calling import lacking
from ttml.device.ttnn.movement import (
    concat,
    deallocate,
    from_buffer,
    from_bytes,
    from_numpy,
    full_like,
    pad,
    reshape,
    slice,
    to_layout,
    transpose,
    typecast,
)

bfloat16 = DataType.BFLOAT16
bfloat8_b = DataType.BFLOAT8_B
bfloat4_b = DataType.BFLOAT4_B
float32 = DataType.FLOAT32
int32 = DataType.INT32
uint32 = DataType.UINT32
uint16 = DataType.UINT16
uint8 = DataType.UINT8
ROW_MAJOR_LAYOUT = Layout.ROW_MAJOR
TILE_LAYOUT = Layout.TILE

__all__ = [
    "COLUMN",
    "DRAM_MEMORY_CONFIG",
    "ELEMENT",
    "L1_MEMORY_CONFIG",
    "ROW",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "Arch",
    "BufferType",
    "ComputeKernelConfig",
    "DataType",
    "GeluVariant",
    "Kernel",
    "KernelError",
    "Layout",
    "MathFidelity",
    "MemoryConfig",
    "MeshDevice",
    "OutOfMemoryError",
    "PlacementShard",
    "Shape",
    "Tensor",
    "TensorMemoryLayout",
    "add",
    "argmax",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "concat",
    "configure",
    "deallocate",
    "device",
    "divide",
    "dry_run",
    "experimental",
    "float32",
    "from_buffer",
    "from_bytes",
    "from_numpy",
    "full_like",
    "ge",
    "get_arch_name",
    "get_num_devices",
    "int32",
    "linear",
    "lt",
    "matmul",
    "multiply",
    "pad",
    "profile",
    "reshape",
    "slice",
    "squeeze_to_rank",
    "subtract",
    "sum",
    "synchronize_device",
    "to_layout",
    "to_memory_config",
    "topk",
    "transpose",
    "typecast",
    "uint8",
    "uint16",
    "uint32",
    "unsqueeze_to_rank",
    "where",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise lacking("ttnn", name)
